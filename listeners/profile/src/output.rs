//! The profiler's settings, and its file.

use crate::timeline::Timeline;
use omptarget_profile_file::{Details, Process, Profile, Row, Streamed, Summary, TraceEvent, file_name};
use omptarget_support::{message, rank, setting};
use std::{
    env,
    fs::File,
    io::{self, BufWriter, Write},
    path::{self, PathBuf},
    process,
    time::{Instant, SystemTime},
};

#[derive(Clone)]
pub struct Output {
    /// Absolute, since the program may change its folder.
    pattern: PathBuf,
    is_forked: bool,
    pub shortest_span_nanoseconds: u64,
    began: Instant,
    began_microseconds: u64,
}

impl Output {
    /// A file that cannot be written is reported now, and not after a long run.
    pub fn from_environment() -> Option<Self> {
        let microseconds = setting::number("LIBOMPTARGET_PROFILE_GRANULARITY", 0..=u32::MAX.into());
        let microseconds = microseconds.inspect_err(|bad| message::warning(format_args!("{bad}; it is ignored")));
        let output = Self {
            pattern: path::absolute(setting::text("LIBOMPTARGET_PROFILE")?).ok()?,
            is_forked: false,
            shortest_span_nanoseconds: microseconds.ok().flatten().unwrap_or(0) * 1000,
            began: Instant::now(),
            began_microseconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
        };
        File::create(output.path()).inspect_err(|error| output.warn(error)).ok()?;
        Some(output)
    }

    pub fn for_forked_child(&self) -> Self {
        Self { is_forked: true, ..self.clone() }
    }

    /// Nanoseconds on the timeline.
    pub fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    fn path(&self) -> PathBuf {
        file_name(&self.pattern, process::id(), rank::find().map(|rank| rank.in_job), self.is_forked)
    }

    fn warn(&self, error: &io::Error) {
        message::warning(format_args!("LIBOMPTARGET_PROFILE: cannot write {}: {error}", self.path().display()));
    }

    pub fn write(&self, rows: &[Row], timeline: &mut Timeline) {
        if self.is_forked && rows.is_empty() {
            return;
        }
        let executable = env::current_exe().unwrap_or_default();
        let process = Process {
            program: executable.file_name().unwrap_or_default().to_string_lossy().into(),
            pid: process::id(),
            rank: rank::find().map(|rank| rank.in_job),
            began_microseconds: self.began_microseconds,
            nanoseconds: self.now(),
            shortest_span_nanoseconds: timeline.shortest_nanoseconds,
        };
        let title = process.rank.map_or(process.program.clone(), |rank| format!("{} rank {rank}", process.program));
        let args = Details { name: Some(title.into()), ..Details::default() };
        let heading = TraceEvent { ph: 'M', name: "process_name".into(), pid: process.pid, args, ..Default::default() };
        let events = Streamed::new([heading].into_iter().chain(timeline.events(rows, process.pid)));
        let profile = Profile { summary: Summary { processes: vec![process], rows: rows.into() }, events };
        let written = File::create(self.path()).map(BufWriter::new).and_then(|mut file| {
            serde_json::to_writer(&mut file, &profile)?;
            file.flush()
        });
        if let Err(error) = written {
            self.warn(&error);
        }
    }
}
