//! A profile on disk: a timeline in the Trace Event format, which Perfetto opens, with the totals beside it.

use serde::{Deserialize, Serialize, Serializer};
use std::{
    borrow::Cow,
    cell::Cell,
    collections::BTreeMap,
    ffi::OsString,
    fmt,
    ops::AddAssign,
    path::{Path, PathBuf},
};

/// `Events` is whatever gives or takes a list of `TraceEvent`, so that a long one need not be held in memory.
#[derive(Serialize, Deserialize)]
pub struct Profile<Events> {
    /// First, since a viewer may stop at a key that it does not know.
    #[serde(rename = "traceEvents")]
    pub events: Events,
    #[serde(rename = "omptarget")]
    pub summary: Summary,
}

/// Writes an iterator as a list, once.
pub struct Streamed<I>(Cell<Option<I>>);

impl<I> Streamed<I> {
    pub fn new(items: I) -> Self {
        Self(Cell::new(Some(items)))
    }
}

impl<I: Iterator<Item: Serialize>> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub processes: Vec<Process>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Process {
    pub program: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// Since 1970. The timeline counts from the earliest process's.
    pub began_microseconds: u64,
    pub nanoseconds: u64,
    /// The timeline leaves out spans that are shorter. The rows leave out nothing.
    pub shortest_span_nanoseconds: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Kernel,
    ToDevice,
    FromDevice,
    BetweenDevices,
    Allocation,
}

impl Operation {
    pub fn label(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::ToDevice => "to device",
            Self::FromDevice => "from device",
            Self::BetweenDevices => "device copy",
            Self::Allocation => "allocation",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WasteKind {
    SentAgain,
    SentBack,
    ReturnedUnchanged,
    RepeatedAllocation,
    UnusedTransfer,
    UnusedAllocation,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub count: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Place {
    Source {
        file: String,
        line: u32,
        function: String,
    },
    /// A call, at an address relative to its object's load bias.
    Code {
        object: String,
        address: u64,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source { file, line, .. } => write!(f, "{file}:{line}"),
            Self::Code { object, address } => write!(f, "{object}+{address:#x}"),
        }
    }
}

/// What a row adds up.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub place: Option<Place>,
    pub operation: Operation,
    /// The variable or the kernel.
    pub name: Option<String>,
    pub routine: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub cost: Cost,
    /// The parts of the cost that could be saved. No operation is in two of them.
    pub waste: BTreeMap<WasteKind, Cost>,
}

/// A span (`ph` is `X`), or the name of a process (`M`). Times are microseconds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceEvent<'a> {
    pub ph: char,
    pub name: Cow<'a, str>,
    pub cat: Cow<'a, str>,
    pub pid: u32,
    pub tid: u32,
    pub ts: f64,
    pub dur: f64,
    pub args: Details<'a>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Details<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

/// The file of one process. `%p` in the name becomes its pid; else a rank and a forked child each get a name of
/// their own, such as `out.rank3.json`.
pub fn file_name(pattern: &Path, pid: u32, rank: Option<u32>, is_forked: bool) -> PathBuf {
    if let Some(name) = pattern.file_name().and_then(|name| name.to_str()).filter(|name| name.contains("%p")) {
        return pattern.with_file_name(name.replace("%p", &pid.to_string()));
    }
    let marks = rank.map(|rank| format!("rank{rank}")).into_iter().chain(is_forked.then(|| format!("pid{pid}")));
    let parts: Vec<_> = marks.map(OsString::from).chain(pattern.extension().map(Into::into)).collect();
    pattern.with_extension(parts.join(".".as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_processes_share_a_file() {
        for (pattern, rank, is_forked, name) in [
            ("a.b/out.json", None, false, "a.b/out.json"),
            ("out", None, false, "out"),
            ("out", Some(3), false, "out.rank3"),
            ("out.1.json", Some(3), true, "out.1.rank3.pid77.json"),
            ("%p/out-%p.json", Some(3), true, "%p/out-77.json"),
        ] {
            assert_eq!(file_name(pattern.as_ref(), 77, rank, is_forked), Path::new(name));
        }
    }
}
