//! The profiler's settings, and its files.

use crate::{clock::Clock, totals::Log};
use omptarget_profile_file::{
    Process, Profile, Streamed, file_name,
    journal::{self, Journal},
    recording::Recording,
};
use omptarget_support::{message, rank, setting};
use std::{
    env,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{self, PathBuf},
    process,
    time::SystemTime,
};

#[derive(Clone)]
pub struct Output {
    /// Absolute, since the program may change its folder.
    pattern: PathBuf,
    is_forked: bool,
    shortest_span_nanoseconds: u64,
    pub has_timeline: bool,
    /// A forked child keeps its parent's.
    pub clock: &'static Clock,
    began_microseconds: u64,
}

impl Output {
    pub fn from_environment() -> Option<Self> {
        let microseconds = setting::or_warn(setting::number("LIBOMPTARGET_PROFILE_GRANULARITY", 0..=u32::MAX.into()));
        Some(Self {
            pattern: path::absolute(setting::text("LIBOMPTARGET_PROFILE")?).ok()?,
            is_forked: false,
            shortest_span_nanoseconds: microseconds.unwrap_or(0) * 1000,
            has_timeline: microseconds != Some(u32::MAX.into()),
            clock: Box::leak(Box::new(Clock::start())),
            began_microseconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
        })
    }

    pub fn for_forked_child(&self) -> Self {
        Self { is_forked: true, ..self.clone() }
    }

    fn path(&self) -> PathBuf {
        file_name(&self.pattern, process::id(), rank::find().map(|rank| rank.in_job), self.is_forked)
    }

    fn journal_path(&self) -> PathBuf {
        journal::name_for(&self.path(), &format!("{}-{}", self.began_microseconds, process::id()))
    }

    pub fn warn(&self, error: &io::Error) {
        message::warning(format_args!("LIBOMPTARGET_PROFILE: cannot write {}: {error}", self.path().display()));
    }

    pub fn log_in(&self, journal: Journal) -> Log {
        let process = Process {
            program: env::current_exe().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().into(),
            pid: process::id(),
            rank: rank::find().map(|rank| rank.in_job),
            began_microseconds: self.began_microseconds,
            ..Process::default()
        };
        Log::new(journal, process, self.shortest_span_nanoseconds)
    }

    /// A file that cannot be written is reported now, and not after a long run. Until the end, it holds an empty
    /// profile that is cut short, which sends the command to the journal.
    pub fn begin(&self) -> io::Result<Log> {
        let file = File::create(self.path())?;
        // A stream takes only one profile. A name such as /dev/stdout leads to a file if the stream is redirected.
        if !file.metadata()?.is_file() || self.path().parent() == Some("/dev".as_ref()) {
            return Ok(self.log_in(Journal::in_memory()));
        }
        let log = self.log_in(Journal::create(&self.journal_path()).unwrap_or_else(|_| Journal::in_memory()));
        write(file, &log.journal)?;
        Ok(log)
    }

    /// The journal stays if the profile cannot be written.
    pub fn finish(&self, journal: &Journal) {
        match File::create(self.path()).and_then(|file| write(file, journal)) {
            Ok(()) => _ = fs::remove_file(self.journal_path()),
            Err(error) => self.warn(&error),
        }
    }
}

fn write(file: File, journal: &Journal) -> io::Result<()> {
    let recording = Recording::from_journal(journal.bytes()).ok_or(io::ErrorKind::InvalidData)?;
    let mut file = BufWriter::new(file);
    let profile = Profile { summary: recording.summary.clone(), events: Streamed::new(recording.events()) };
    serde_json::to_writer(&mut file, &profile)?;
    file.flush()
}
