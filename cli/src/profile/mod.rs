//! `omptarget profile`: runs a program under the profiler, or takes the files that it has left, and reports.

mod merge;
mod report;

use crate::{
    launch,
    text::{Format, Palette},
};
use anyhow::{Context, Result, bail};
use omptarget_profile_file::file_name;
use omptarget_support::{message, rank};
use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{self, ExitStatus},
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
    /// Write the report to a file ("-": standard output). That of a program goes to standard error otherwise
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// List every row, not only the most costly
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    placement: launch::Placement,
    /// Profiles to merge, from -o or LIBOMPTARGET_PROFILE
    #[arg(value_name = "FILE", required_unless_present = "words", conflicts_with_all = ["words", "bind"])]
    files: Vec<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

/// An output that is opened before the run, so that a bad name costs no time, and emptied only when it is written.
struct Destination {
    path: PathBuf,
    file: File,
}

impl Destination {
    fn open(pattern: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let path = file_name(pattern, process::id(), rank::find().map(|rank| rank.in_job), false);
        let is_input = |real: PathBuf| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real));
        if path.canonicalize().is_ok_and(is_input) {
            bail!("{} is one of the profiles to merge: name another output", path.display());
        }
        let file = File::options().create(true).append(true).open(&path);
        Ok(Self { file: file.with_context(|| format!("cannot write {}", path.display()))?, path })
    }

    fn write(self, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let write = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            let mut writer = io::BufWriter::new(&self.file);
            contents(&mut writer)?;
            anyhow::Ok(writer.flush()?)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Runs the program, and lists the profiles that its processes leave in `folder`.
fn record(arguments: &Arguments, folder: &Path) -> Result<(ExitStatus, Vec<PathBuf>)> {
    let program = launch::Program { placement: arguments.placement, words: arguments.words.clone() };
    let mut command = program.command()?;
    command.env("LIBOMPTARGET_PROFILE", folder.join("%p.json"));
    if arguments.output.is_none() {
        command.env("LIBOMPTARGET_PROFILE_GRANULARITY", u32::MAX.to_string());
    }
    let status = launch::wait_for(command)?;
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let (files, empty): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.metadata().is_ok_and(|it| it.len() > 0));
    for file in &empty {
        let pid = file.file_stem().unwrap_or_default().display();
        message::warning(format_args!("process {pid} left no profile: it was killed, or called abort, _exit or exec"));
    }
    if files.is_empty() && empty.is_empty() {
        message::warning("there is no profile: the program did not use the offload runtime");
    }
    Ok((status, files))
}

pub fn main(arguments: &Arguments) -> Result<ExitStatus> {
    let open = |path: &PathBuf| Destination::open(path, &arguments.files);
    let timeline = arguments.output.as_ref().map(open).transpose()?;
    let report_file = arguments.report.as_ref().filter(|path| path.as_os_str() != "-").map(open).transpose()?;
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (status, files) = match arguments.words.is_empty() {
        true => (ExitStatus::default(), arguments.files.clone()),
        false => record(arguments, folder.path())?,
    };
    let merged = merge::Merged::read(&files)?;
    if let Some(timeline) = timeline {
        timeline.write(|writer| merged.write_timeline(writer))?;
    }
    let report = report::Report::new(&merged.summary);
    let render = |palette| arguments.format.text_of(&report, |report| report.render(arguments.all, palette));
    match report_file {
        Some(file) => file.write(|writer| Ok(writer.write_all(render(Palette::PLAIN)?.as_bytes())?))?,
        None if arguments.words.is_empty() || arguments.report.is_some() => {
            io::stdout().write_all(render(Palette::for_stream(&io::stdout()))?.as_bytes())?;
        }
        None => io::stderr().write_all(render(Palette::for_stream(&io::stderr()))?.as_bytes())?,
    }
    Ok(status)
}
