//! What a process tells the command: its records, whether any were lost, and whether it has reached its exit.

use omptarget_check_findings::{Record, Shared, VARIABLE};
use omptarget_listener::{Event, EventKind};
use omptarget_sdk::support::{lock::Backoff, message, setting};
use std::{
    cell::Cell,
    fs::File,
    io::{Seek, Write},
    path::PathBuf,
    process,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

/// The command may have to read much debug information before it can judge a finding.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

thread_local! {
    /// Where this thread's last record ends in the file.
    static SENT_BYTES: Cell<u64> = const { Cell::new(0) };
}

pub struct Channel {
    path: PathBuf,
    shared: &'static Shared,
    is_working: AtomicBool,
    is_forked: AtomicBool,
}

impl Channel {
    pub fn connect() -> Option<Self> {
        let Some(path) = setting::raw(VARIABLE).map(PathBuf::from).filter(|path| path.is_absolute()) else {
            message::warning(format_args!("{VARIABLE} is for the command to set: run `omptarget check -- PROGRAM`"));
            return None;
        };
        let shared = Shared::open(&path).inspect_err(|error| {
            let advice = "on several nodes, put `omptarget check` after the launcher";
            message::warning(format_args!("this process is not checked: {}: {error}; {advice}", path.display()))
        });
        let channel = Self { shared: shared.ok()?, path, is_working: false.into(), is_forked: false.into() };
        channel.send(&Record::Connected);
        Some(channel)
    }

    /// A child that only calls `exec` has no checks to finish, so a process counts from its first work.
    pub fn before(&self, event: &Event<'_>) {
        match event.kind {
            EventKind::ConstructBegan(_) | EventKind::Allocating | EventKind::LaunchBegan(_)
                if !self.is_working.load(Ordering::Relaxed) && !self.is_working.swap(true, Ordering::Relaxed) =>
            {
                self.send(&Record::WorkBegan { pid: process::id(), is_forked: self.is_forked.load(Ordering::Relaxed) })
            }
            EventKind::Forked => {
                self.is_working.store(false, Ordering::Relaxed);
                self.is_forked.store(true, Ordering::Relaxed);
            }
            _ => {}
        }
    }

    pub fn after(&self, event: &Event<'_>) {
        if matches!(event.kind, EventKind::ProgramEnded) && self.is_working.load(Ordering::Relaxed) {
            self.send(&Record::WorkEnded { pid: process::id() });
        }
    }

    /// One write, so that processes do not mix their lines. The file is not kept open, as programs close descriptors.
    pub fn send(&self, record: &Record) {
        let write = || {
            // The first newline ends a record that another process could not finish.
            let line = format!("\n{}\n", serde_json::to_string(record)?);
            let mut file = File::options().append(true).open(&self.path)?;
            file.write_all(line.as_bytes())?;
            file.stream_position()
        };
        SENT_BYTES.set(write().unwrap_or_else(|error| {
            self.shared.lost_records.fetch_add(1, Ordering::Relaxed);
            if let Record::Found { finding, .. } = record {
                let (path, lost) = (self.path.display(), &finding.message);
                message::warning(format_args!("the checker cannot write to {path} ({error}): {lost}"));
            }
            0
        }));
    }

    /// Stops in the debugger if the command shows the finding that this thread has just sent. Only the command knows
    /// what is suppressed.
    pub fn stop_if_asked(&self) {
        let end = SENT_BYTES.get();
        if !self.shared.traps.load(Ordering::Relaxed) || end == 0 {
            return;
        }
        let (since, mut backoff) = (Instant::now(), Backoff::default());
        while self.shared.judged_bytes.load(Ordering::Acquire) < end && since.elapsed() < LONGEST_WAIT {
            backoff.pause();
        }
        if self.shared.shown_bytes.load(Ordering::Relaxed) >= end {
            // SAFETY: it has no precondition.
            unsafe { libc::raise(libc::SIGTRAP) };
        }
    }
}
