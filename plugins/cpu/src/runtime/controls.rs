//! A device's internal control variables (ICVs), and the environment variables that set them.

use super::{
    observed,
    schedule::{Kind, Schedule},
};
use crate::threads;
use omptarget_sdk::support::setting::{self, Setting, or_warn};
use std::sync::atomic::AtomicU32;

/// The limit on the threads of all teams of one kernel, unless there are more teams or processors than this.
pub const MAX_THREADS: u32 = 4096;
pub const SUPPORTED_ACTIVE_LEVELS: u32 = i32::MAX as u32;

/// The ICVs of which each task has its own copy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Icvs {
    /// 0 stands for a default that depends on the task, and takes time to find.
    pub threads: u32,
    pub max_active_levels: u32,
    pub schedule: Schedule,
    pub is_dynamic: bool,
    /// How many counts `OMP_NUM_THREADS` has.
    pub listed_levels: u16,
}

pub struct Controls {
    pub initial: Icvs,
    /// The thread count for each level of nesting.
    pub threads: Box<[u32]>,
    pub thread_limit: Option<u32>,
    /// A kernel may set these two, for the whole device. 0 leaves the choice to the runtime.
    pub teams: AtomicU32,
    pub teams_thread_limit: AtomicU32,
}

impl Controls {
    pub fn read(device_number: i32) -> Self {
        let name = |variable| setting::for_device(variable, Some(device_number));
        let count =
            |variable, min| or_warn(setting::number(name(variable), min..=i32::MAX as u64)).map(|count| count as u32);
        let mut threads = or_warn(thread_counts(name("OMP_NUM_THREADS"))).unwrap_or_default();
        // One thread has no races to find.
        if observed::has_observer()
            && threads.len() <= 1
            && threads.first().copied().unwrap_or_else(threads::processors) == 1
        {
            threads = [2].into();
        }
        let is_nested = or_warn(setting::switch(name("OMP_NESTED"))).unwrap_or(threads.len() > 1);
        let initial = Icvs {
            threads: 0,
            listed_levels: threads.len().try_into().unwrap_or(u16::MAX),
            max_active_levels: count("OMP_MAX_ACTIVE_LEVELS", 0).unwrap_or(if is_nested {
                SUPPORTED_ACTIVE_LEVELS
            } else {
                1
            }),
            schedule: or_warn(schedule(name("OMP_SCHEDULE"))).unwrap_or(Schedule::new(Kind::Static, 0)),
            is_dynamic: or_warn(setting::switch(name("OMP_DYNAMIC"))).unwrap_or(false),
        };
        Self {
            initial,
            threads,
            thread_limit: count("OMP_THREAD_LIMIT", 1),
            teams: count("OMP_NUM_TEAMS", 0).unwrap_or(0).into(),
            teams_thread_limit: count("OMP_TEAMS_THREAD_LIMIT", 0).unwrap_or(0).into(),
        }
    }

    /// How many threads a kernel without clauses has in all.
    #[inline]
    pub fn total_threads(&self) -> u32 {
        let threads = self.threads.first().copied().unwrap_or_else(threads::processors);
        threads.min(self.thread_limit.unwrap_or(u32::MAX))
    }
}

fn positive(text: &str) -> Option<u32> {
    text.trim().parse::<i32>().ok().filter(|&number| number > 0).map(|number| number as u32)
}

fn thread_counts(name: &'static str) -> Setting<Box<[u32]>> {
    let accepts = || "a number of threads, or several with commas between them".into();
    setting::read(name, accepts, |text| text.split(',').map(positive).collect())
}

fn schedule(name: &'static str) -> Setting<Schedule> {
    let accepts = || "[monotonic: or nonmonotonic:]static, dynamic, guided or auto[,CHUNK]".into();
    setting::read(name, accepts, parse_schedule)
}

fn parse_schedule(text: &str) -> Option<Schedule> {
    let (is_monotonic, text) = match text.split_once(':').map(|(modifier, rest)| (modifier.trim(), rest)) {
        None => (false, text),
        Some(("monotonic", rest)) => (true, rest),
        Some(("nonmonotonic", rest)) => (false, rest),
        Some(_) => return None,
    };
    let (kind, chunk) = match text.split_once(',') {
        Some((kind, chunk)) => (kind, positive(chunk)?),
        None => (text, 0),
    };
    let kind = match kind.trim() {
        "static" => Kind::Static,
        "dynamic" => Kind::Dynamic,
        "guided" => Kind::Guided,
        "auto" => Kind::Auto,
        _ => return None,
    };
    Some(Schedule { is_monotonic, ..Schedule::new(kind, chunk as i32) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_read_with_any_spacing() {
        assert_eq!(parse_schedule("guided"), Some(Schedule { kind: Kind::Guided, chunk: 1, is_monotonic: false }));
        let typed = parse_schedule("monotonic : dynamic , 12");
        assert_eq!(typed, Some(Schedule { kind: Kind::Dynamic, chunk: 12, is_monotonic: true }));
        for text in ["dynamic,", "static,0", "fast", "simd:static", "dynamic,-2"] {
            assert_eq!(parse_schedule(text), None, "{text}");
        }
    }
}
