//! `omptarget check`: runs a program with the checker and the strict CPU device, and reports as findings come in.

mod diagnostic;
mod print;
mod report;

use crate::{
    child, launch,
    output::{self, Format, Output},
};
use anyhow::{Context, Result, anyhow};
use diagnostic::{Diagnostic, Resolver};
use omptarget_support::{host::ARCHITECTURE, rank, setting};
use report::Report;
use std::{
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::{fs::symlink, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

const STATUS_FOR_ERRORS: i32 = 3;
const STATUS_FOR_WARNINGS: i32 = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "The status is 3 for errors, else the program's own if that is not 0, else 4 for warnings.")]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
    /// Write the report to a file ("-": standard output) [default: standard error]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    program: launch::Program,
}

pub fn main(arguments: &Arguments) -> Result<ExitStatus> {
    // In a parallel job, rank 0 uses the file name unchanged.
    let rank = rank::find().map(|rank| rank.in_job).filter(|&rank| rank != 0);
    let mut output = match &arguments.report {
        Some(pattern) => Output::open(&output::own_name(pattern, rank))?,
        None => Output::stderr(),
    };
    let folder = tempfile::Builder::new().prefix("omptarget-check-").tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    let records = folder.path().join("findings");
    let mut program = arguments.program.command()?;
    offer_strict_device(&mut program, folder.path())?;
    program.env(omptarget_check_findings::VARIABLE, &records);

    let (records, (running, has_ended)) = (File::create_new(records)?, mpsc::channel::<()>());
    let (status, report) = thread::scope(|scope| {
        let show = |new: &Diagnostic| {
            if !arguments.format.json {
                // A closed output must not stop the program. Writing the summary reports the error later.
                let _ = output.write_all(print::diagnostic(new, output.palette).as_bytes());
            }
        };
        let follower = scope.spawn(move || follow(records, &has_ended, show));
        let status = child::wait_for(program);
        drop(running);
        (status, follower.join())
    });
    let status = status?;
    let report = report.map_err(|_| anyhow!("the report could not be made"))?.context("cannot read the findings")?;
    arguments.format.write(output, &report.json(status), |_, palette| print::summary(&report, palette))?;
    Ok(match (report.errors(), report.warnings()) {
        (1.., _) => ExitStatus::from_raw(STATUS_FOR_ERRORS << 8),
        (_, 1..) if status.success() => ExitStatus::from_raw(STATUS_FOR_WARNINGS << 8),
        _ => status,
    })
}

/// The listener's library is also the strict plugin. Linked under the CPU plugin's name, it replaces that plugin.
fn offer_strict_device(program: &mut Command, folder: &Path) -> Result<()> {
    const VARIABLE: &str = "LIBOMPTARGET_PLUGIN_PATH";
    let listener = launch::library_folder()?.join("libomptarget.listener.check.so");
    let listener = fs::canonicalize(&listener).with_context(|| format!("cannot find {}", listener.display()))?;
    symlink(listener, folder.join(format!("libomptarget.rtl.{ARCHITECTURE}.so")))?;
    let users = setting::text(VARIABLE);
    program.env(VARIABLE, env::join_paths([folder.into()].into_iter().chain(users.iter().flat_map(env::split_paths)))?);
    Ok(())
}

/// Shows each new finding as it is written, until the program has ended.
fn follow(records: File, has_ended: &Receiver<()>, mut show: impl FnMut(&Diagnostic)) -> io::Result<Report> {
    let (mut records, mut line) = (BufReader::new(records), Vec::new());
    let (mut report, mut resolver) = (Report::default(), Resolver::default());
    loop {
        let is_last = has_ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Disconnected);
        // A line without its end is still being written.
        while records.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            if let Some(new) = report.add(serde_json::from_slice(&line)?, &mut resolver) {
                show(new);
            }
            line.clear();
        }
        if is_last {
            return Ok(report);
        }
    }
}
