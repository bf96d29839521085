//! Where a report goes, and in which form.

use crate::text::Palette;
use anyhow::{Context, Result};
use serde::Serialize;
use std::{
    fs::File,
    io::{self, Write},
    mem,
    path::{Path, PathBuf},
    process,
};

/// As a file's name, standard output.
const DASH: &str = "-";

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Give the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn write<T: Serialize>(
        self,
        mut output: Output,
        report: &T,
        for_people: impl FnOnce(&T, Palette) -> String,
    ) -> Result<()> {
        let text =
            if self.json { serde_json::to_string_pretty(report)? + "\n" } else { for_people(report, output.palette) };
        output.write_all(text.as_bytes())?;
        Ok(output.flush()?)
    }

    pub fn print<T: Serialize>(self, report: &T, for_people: impl FnOnce(&T, Palette) -> String) -> Result<()> {
        self.write(Output::stdout(), report, for_people)
    }
}

/// The name with this process's pid for `%p`, or else with the rank added, as the profiler names its files.
pub fn own_name(pattern: &Path, rank: Option<u32>) -> PathBuf {
    omptarget_profile_file::file_name(pattern, process::id(), rank.filter(|_| pattern != DASH), false)
}

/// A stream whose errors name it.
pub struct Output {
    stream: Box<dyn Write + Send>,
    name: String,
    pub palette: Palette,
}

impl Output {
    pub fn stdout() -> Self {
        Self { palette: Palette::for_stream(&io::stdout()), stream: Box::new(io::stdout()), name: "the output".into() }
    }

    pub fn stderr() -> Self {
        Self { palette: Palette::for_stream(&io::stderr()), stream: Box::new(io::stderr()), name: "the report".into() }
    }

    /// Call it before the program runs, so that a bad name costs no time.
    pub fn open(path: &Path) -> Result<Self> {
        if path == DASH {
            return Ok(Self::stdout());
        }
        let name = path.display().to_string();
        let file = File::options().create(true).append(true).open(path);
        let file = file.with_context(|| format!("cannot write {name}"))?;
        let has_old_contents = file.metadata()?.is_file();
        Ok(Self { stream: Box::new(Replaced { file, has_old_contents }), name, palette: Palette::PLAIN })
    }

    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.name))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush().map_err(|error| self.named(error))
    }
}

/// A file that is emptied only when it is written, so that a command that fails to start loses nothing.
struct Replaced {
    file: File,
    has_old_contents: bool,
}

impl Write for Replaced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if mem::take(&mut self.has_old_contents) { self.file.set_len(0) } else { Ok(()) }
    }
}
