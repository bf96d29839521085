//! `omptarget check`: runs a program with the checker and the strict CPU device, and reports as findings come in.

mod diagnostic;
mod print;
mod report;

use diagnostic::{Diagnostic, Resolver};
use omptarget_check_findings::VARIABLE;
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

const LISTENER: &str = "libomptarget.listener.check.so";
const PLUGIN_PATH: &str = "LIBOMPTARGET_PLUGIN_PATH";
const STATUS_FOR_ERRORS: i32 = 3;
const STATUS_FOR_WARNINGS: i32 = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Options {
    /// One JSON text at the end, in place of the findings as they come.
    pub json: bool,
    pub output: Box<dyn Write + Send>,
    pub colour: bool,
    /// The runtime's folder.
    pub library_folder: PathBuf,
}

/// `program` is set up to load the runtime, and `run` runs it to its end. Gives the status to exit with.
pub fn check<E: From<io::Error>>(
    mut program: Command,
    options: Options,
    run: impl FnOnce(Command) -> Result<ExitStatus, E>,
) -> Result<ExitStatus, E> {
    let folder = tempfile::Builder::new().prefix("omptarget-check-").tempdir()?;
    let records = folder.path().join("findings");
    File::create(&records)?;
    offer_strict_device(&mut program, &options.library_folder, folder.path())?;
    program.env(VARIABLE, &records);

    let (records, (running, has_ended)) = (File::open(records)?, mpsc::channel::<()>());
    let Options { json, mut output, colour, .. } = options;
    let (status, report) = thread::scope(|scope| {
        // The status still tells of the findings if the output is closed.
        let show = |new: &Diagnostic| _ = (!json).then(|| output.write_all(print::diagnostic(new, colour).as_bytes()));
        let follower = scope.spawn(move || follow(records, &has_ended, show));
        let status = run(program);
        drop(running);
        (status, follower.join())
    });
    let (status, report) = (status?, report.map_err(|_| io::Error::other("the report could not be made"))??);
    let end = if json { format!("{:#}\n", report.json(status)) } else { print::summary(&report, colour) };
    output.write_all(end.as_bytes())?;
    Ok(match (report.errors(), report.warnings()) {
        (1.., _) => ExitStatus::from_raw(STATUS_FOR_ERRORS << 8),
        (_, 1..) if status.success() => ExitStatus::from_raw(STATUS_FOR_WARNINGS << 8),
        _ => status,
    })
}

/// The listener's library is also the strict plugin. Under the CPU plugin's name, it takes that one's place.
fn offer_strict_device(program: &mut Command, library_folder: &Path, folder: &Path) -> io::Result<()> {
    let listener = library_folder.join(LISTENER);
    let listener =
        fs::canonicalize(&listener).map_err(|error| io::Error::other(format!("{}: {error}", listener.display())))?;
    let architecture = env::consts::ARCH.replace("powerpc64", "ppc64le");
    symlink(listener, folder.join(format!("libomptarget.rtl.{architecture}.so")))?;
    let others = env::var_os(PLUGIN_PATH).unwrap_or_default();
    let others = env::split_paths(&others).filter(|path| !path.as_os_str().is_empty());
    program.env(PLUGIN_PATH, env::join_paths([folder.into()].into_iter().chain(others)).map_err(io::Error::other)?);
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
