//! `omptarget check`: runs a program with the checker and the strict CPU device, and reports as findings come in.

mod coverage;
mod diagnostic;
mod print;
mod report;
mod sarif;
mod suppressions;
mod verdict;

use crate::{
    child, launch,
    output::{self, Format, Output},
};
use anyhow::{Context, Result, anyhow, ensure};
use coverage::Ending;
use omptarget_check_findings::Shared;
use omptarget_support::{host::ARCHITECTURE, rank, setting};
use report::{Addition, Report};
use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    sync::{
        atomic::Ordering,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::Duration,
};
use suppressions::{Baseline, Suppressions};
use verdict::{FailOn, Verdict};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The checker watches memory through SIGSEGV.
const GDB: [&str; 8] =
    ["gdb", "-quiet", "-return-child-result", "-ex", "handle SIGSEGV nostop noprint", "-ex", "run", "--args"];

#[derive(clap::Args)]
#[command(after_help = "The status is 3 for errors, else the program's own if that is not 0, else 4 for warnings, \
    else 5 if the check is incomplete.")]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
    /// Write the report to a file ("-": standard output) [default: standard error]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Also write the findings as SARIF 2.1.0
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Leave out the findings that a file lists. It may be given more than once
    #[arg(long, value_name = "FILE")]
    suppress: Vec<PathBuf>,
    /// Add this run's findings to a file for --suppress
    #[arg(long, value_name = "FILE")]
    write_suppressions: Option<PathBuf>,
    /// What makes the check fail: error, warning or note (each with all that is graver), kinds of finding, or never
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "warning")]
    fail_on: Vec<FailOn>,
    /// Run the program in gdb, and stop it at each finding
    #[arg(long)]
    gdb: bool,
    /// Raise SIGTRAP at each finding, for when PROGRAM is a debugger that you start yourself
    #[arg(long)]
    trap: bool,
    #[command(flatten)]
    program: launch::Program,
}

impl Arguments {
    fn command(&self) -> Result<Command> {
        let mut program = self.program.clone();
        if self.gdb {
            program.words.splice(..0, GDB.map(OsString::from));
        }
        program.command()
    }
}

/// In a parallel job, rank 0 uses the file name unchanged.
fn own_name(pattern: &Path) -> PathBuf {
    output::own_name(pattern, rank::find().map(|rank| rank.in_job).filter(|&rank| rank != 0))
}

pub fn main(arguments: &Arguments) -> Result<ExitStatus> {
    let Arguments { format, report, sarif, suppress, write_suppressions, fail_on, .. } = arguments;
    let outputs: Vec<_> = [report, sarif, write_suppressions].into_iter().flatten().collect();
    for (index, path) in outputs.iter().enumerate() {
        ensure!(!outputs[..index].contains(path), "two outputs cannot both go to {}", path.display());
    }
    let baseline = write_suppressions.as_deref().map(|path| Baseline::open(own_name(path))).transpose()?;
    let suppressions = Suppressions::read(suppress)?;
    let mut output = report.as_deref().map_or_else(|| Ok(Output::stderr()), |path| Output::open(&own_name(path)))?;
    let sarif = sarif.as_deref().map(|path| Output::open(&own_name(path))).transpose()?;

    let mut printer = print::Printer::new(output.palette);
    let (report, ending) = run(arguments, Report::new(suppressions), |addition| {
        if !format.json {
            // A closed output must not stop the program. Writing the summary reports the error later.
            let _ = output.write_all(printer.addition(addition).as_bytes());
        }
    })?;
    let verdict = Verdict::new(&report, &ending);
    format.write(output, &verdict.json(), |_, palette| print::summary(&verdict, palette))?;
    if let Some(output) = sarif {
        Format { json: true }.write(output, &sarif::log(&verdict), |_, _| String::new())?;
    }
    if let Some(baseline) = baseline {
        baseline.add(&report.cases)?;
    }
    Ok(verdict.status(fail_on))
}

fn run(arguments: &Arguments, report: Report, show: impl FnMut(&Addition<'_>) + Send) -> Result<(Report, Ending)> {
    let folder = tempfile::Builder::new().prefix("omptarget-check-").tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    let records = folder.path().join("findings");
    let shared = Shared::create(&records).with_context(|| format!("cannot write in {}", folder.path().display()))?;
    shared.traps.store(arguments.gdb || arguments.trap, Ordering::Relaxed);
    let mut program = arguments.command()?;
    offer_strict_device(&mut program, folder.path())?;
    program.env(omptarget_check_findings::VARIABLE, &records);

    let (records, (running, has_ended)) = (File::create_new(records)?, mpsc::channel::<()>());
    let (ended, report) = thread::scope(|scope| {
        let follower = scope.spawn(move || follow(records, shared, &has_ended, report, show));
        let ended = child::wait_for(program);
        drop(running);
        (ended, follower.join())
    });
    let (pid, status) = ended?;
    let report = report.map_err(|_| anyhow!("the report could not be made"))?.context("cannot read the findings")?;
    let has_lost_records = shared.lost_records.load(Ordering::Relaxed) > 0;
    Ok((report, Ending { pid, status, interruption: child::interruption(), has_lost_records }))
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
fn follow(
    records: File,
    shared: &Shared,
    has_ended: &Receiver<()>,
    mut report: Report,
    mut show: impl FnMut(&Addition<'_>),
) -> io::Result<Report> {
    let (mut records, mut line, mut position) = (BufReader::new(records), Vec::new(), 0);
    loop {
        let is_last = has_ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Disconnected);
        // A line without its end is still being written.
        while records.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            position += line.len() as u64;
            match serde_json::from_slice(&line).map(|record| report.add(record)) {
                Ok(Some(addition)) => {
                    show(&addition);
                    if addition.is_mistake() {
                        shared.shown_bytes.store(position, Ordering::Relaxed);
                    }
                }
                Err(_) if line != b"\n" => _ = shared.lost_records.fetch_add(1, Ordering::Relaxed),
                _ => {}
            }
            shared.judged_bytes.store(position, Ordering::Release);
            line.clear();
        }
        if is_last {
            shared.lost_records.fetch_add(u64::from(!line.is_empty()), Ordering::Relaxed);
            return Ok(report);
        }
    }
}
