//! `omptarget check`: runs a program under the checker.

use crate::{
    launch,
    text::{Format, Palette},
};
use anyhow::{Context, Result};
use omptarget_check_report::Options;
use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
    process::ExitStatus,
};

#[derive(clap::Args)]
#[command(after_help = "The status is 3 for errors, else the program's own if that is not 0, else 4 for warnings.")]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
    /// Write the report to a file ("-": standard output) in place of standard error
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    program: launch::Program,
}

pub fn main(arguments: &Arguments) -> Result<ExitStatus> {
    let (output, palette): (Box<dyn Write + Send>, _) = match &arguments.report {
        None => (Box::new(io::stderr()), Palette::for_stream(&io::stderr())),
        Some(path) if path.as_os_str() == "-" => (Box::new(io::stdout()), Palette::for_stream(&io::stdout())),
        Some(path) => {
            (Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?), Palette::PLAIN)
        }
    };
    let (json, library_folder) = (arguments.format.json, launch::library_folder()?);
    let options = Options { json, output, colour: palette.has_colour, library_folder };
    omptarget_check_report::check(arguments.program.command()?, options, launch::wait_for)
}
