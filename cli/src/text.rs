//! Figures, tables and colour, for people.

use clap::builder::styling::{AnsiColor, Style};
use std::{
    env,
    fmt::{Display, Write},
    io::IsTerminal,
    path::Path,
};

#[derive(Clone, Copy)]
pub struct Palette {
    has_colour: bool,
}

impl Palette {
    pub const PLAIN: Self = Self { has_colour: false };

    pub fn for_stream(stream: &impl IsTerminal) -> Self {
        let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { has_colour: stream.is_terminal() && !is_refused }
    }

    fn paint(self, style: Style, text: impl Display) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.to_string() }
    }

    pub fn strong(self, text: impl Display) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn good(self, text: impl Display) -> String {
        self.paint(AnsiColor::Green.on_default().bold(), text)
    }

    pub fn bad(self, text: impl Display) -> String {
        self.paint(AnsiColor::Magenta.on_default().bold(), text)
    }

    pub fn error(self, text: impl Display) -> String {
        self.paint(AnsiColor::Red.on_default().bold(), text)
    }

    pub fn aside(self, text: impl Display) -> String {
        self.paint(AnsiColor::Cyan.on_default().bold(), text)
    }
}

/// Three digits, in the first unit that needs no more.
fn scaled(value: u64, step: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (value as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn bytes(count: u64) -> String {
    scaled(count, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A name from a user's file, with its control characters escaped.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A file under the current folder is named from there, as on a compiler's command line.
pub fn from_current_folder(file: &str) -> String {
    let path = Path::new(file);
    let short = env::current_dir().ok().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
    short.strip_prefix(".").unwrap_or(short).display().to_string()
}

/// A line that says why something is missing.
pub fn note(text: &str, palette: Palette) -> String {
    format!("{} {}\n", palette.bad("note:"), printable(text))
}

/// The first `figures` columns are aligned to the right.
pub fn table<const N: usize>(headings: [&str; N], figures: usize, rows: &[[String; N]], palette: Palette) -> String {
    let rows: Vec<[String; N]> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(headings[column].len(), usize::max);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |cells: [&str; N]| {
        let mut line = String::new();
        for (column, (cell, width)) in cells.into_iter().zip(widths).enumerate() {
            _ = if column < figures { write!(line, "{cell:>width$}  ") } else { write!(line, "{cell:<width$}  ") };
        }
        line.trim_end().to_owned()
    };
    let body = rows.iter().map(|row| line(row.each_ref().map(String::as_str)));
    [palette.strong(line(headings))].into_iter().chain(body).map(|line| line + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits() {
        assert_eq!(
            [0, 999, 1000, 9996, 99_960, 999_600].map(time),
            ["0 ns", "999 ns", "1.00 us", "10.0 us", "100 us", "1.00 ms"]
        );
        assert_eq!(time(12_345_000_000_000), "12345 s");
        assert_eq!([1, 1024, 3 << 29].map(bytes), ["1 B", "1.00 KiB", "1.50 GiB"]);
    }

    #[test]
    fn a_table_lines_up_and_escapes() {
        let rows = [["7".into(), "é\x1b".into(), "x".into()]];
        assert_eq!(table(["count", "name", "z"], 1, &rows, Palette::PLAIN), "count  name     z\n    7  é\\u{1b}  x\n");
    }
}
