//! The text of source files.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

/// The numbered lines of a file, from one of them on.
fn lines_from(file: &str, first: u32) -> impl Iterator<Item = (u32, String)> {
    // Opening a pipe, such as /dev/stdin, could wait for ever.
    let file = Path::new(file).is_file().then(|| File::open(file).ok()).flatten();
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    let numbered = (1..).zip(lines).skip_while(move |(number, _)| *number < first);
    numbered.map(|(number, text)| (number, String::from_utf8_lossy(&text).trim_end().into()))
}

pub fn text_of(file: &str, line: u32) -> Option<String> {
    lines_from(file, line).next().map(|(_, text)| text)
}

/// The line and column of the first Fortran `target` construct at a line or soon after it.
pub(crate) fn directive_from(file: &str, line: u32) -> Option<(u32, u32)> {
    const FARTHEST_LINES: usize = 20;
    let column = |text: String| {
        let name = text.trim_start().get(1..)?.strip_prefix("$omp")?.trim_start();
        name.starts_with("target").then(|| (text.len() - name.len()) as u32 + 1)
    };
    let mut lines = lines_from(file, line).take(FARTHEST_LINES);
    lines.find_map(|(number, text)| Some((number, column(text.to_ascii_lowercase())?)))
}
