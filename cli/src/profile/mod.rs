//! `omptarget profile`: runs a program under the profiler, or takes the files that it has left, and reports.

mod balance;
mod merge;
mod report;
mod waits;
mod waste;

use crate::{
    child, launch,
    output::{self, Format, Output},
    text::{counted, printable},
};
use anyhow::{Context, Result, bail, ensure};
use omptarget_support::{message, rank};
use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitStatus,
};

#[derive(clap::Args)]
#[command(
    override_usage = "omptarget profile [OPTIONS] -- PROGRAM [ARGUMENT]...\n       omptarget profile [OPTIONS] FILE..."
)]
pub struct Arguments {
    /// Also write a timeline that Perfetto opens
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    /// Write the report to a file ("-": standard output) [default: standard error, or standard output for a merge]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// List every row, not only the most costly, and also the waste below the noise floor
    #[arg(long)]
    all: bool,
    /// What to rank the rows and the waste by. Bytes and counts are the same on every device
    #[arg(long, value_name = "MEASURE", default_value = "time", ignore_case = true)]
    sort: report::Measure,
    #[command(flatten)]
    placement: launch::Placement,
    /// Profiles to merge, from -o or LIBOMPTARGET_PROFILE
    #[arg(value_name = "FILE", required_unless_present = "words", conflicts_with_all = ["words", "bind"])]
    files: Vec<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

/// Each rank of a parallel job has a file of its own.
fn open(pattern: &Path, inputs: &[PathBuf]) -> Result<Output> {
    let path = output::own_name(pattern, rank::find().map(|rank| rank.in_job));
    let is_input = |real: PathBuf| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real));
    if path.canonicalize().is_ok_and(is_input) {
        bail!("{} is one of the profiles to merge: name another output", path.display());
    }
    Output::open(&path)
}

/// Runs the program, and lists the profiles that its processes leave in `folder`.
fn record(arguments: &Arguments, folder: &Path) -> Result<(ExitStatus, Vec<PathBuf>)> {
    let program = launch::Program { placement: arguments.placement, words: arguments.words.clone() };
    let mut command = program.command()?;
    command.env("LIBOMPTARGET_PROFILE", folder.join("%p.json"));
    if arguments.output.is_none() {
        command.env("LIBOMPTARGET_PROFILE_GRANULARITY", u32::MAX.to_string());
    }
    let (_, status) = child::wait_for(command)?;
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    if files.is_empty() {
        message::warning("there is no profile: the program did not use the offload runtime");
    }
    Ok((status, files))
}

pub fn main(arguments: &Arguments) -> Result<ExitStatus> {
    if let Some(path) = arguments.output.as_ref().filter(|&path| arguments.report.as_ref() == Some(path)) {
        bail!("the timeline and the report cannot both go to {}", path.display());
    }
    let is_merge = arguments.words.is_empty();
    let timeline = arguments.output.as_ref().map(|path| open(path, &arguments.files)).transpose()?;
    let output = match &arguments.report {
        Some(path) => open(path, &arguments.files)?,
        None if is_merge => Output::stdout(),
        None => Output::stderr(),
    };
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (status, files) = match is_merge {
        true => (ExitStatus::default(), arguments.files.clone()),
        false => record(arguments, folder.path())?,
    };
    let mut merged = merge::Merged::read(&files);
    if is_merge && merged.summary.processes.is_empty() && !merged.failures.is_empty() {
        return Err(merged.failures.swap_remove(0));
    }
    merged.failures.iter().for_each(|error| message::warning(printable(&format!("{error:#}; it is left out"))));
    if let Some(timeline) = timeline {
        let mut writer = io::BufWriter::new(timeline);
        merged.write_timeline(&mut writer)?;
        writer.flush()?;
    }
    let report = report::Report::new(&merged, arguments.sort);
    arguments.format.write(output, &report, |report, palette| report.render(arguments.all, palette))?;
    ensure!(
        !is_merge || merged.failures.is_empty(),
        "the report lacks {}",
        counted(merged.failures.len() as u64, "file")
    );
    Ok(status)
}
