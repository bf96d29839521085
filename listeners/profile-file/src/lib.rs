//! A profile on disk: a timeline in the Trace Event format, which Perfetto opens, with the totals beside it.
//!
//! Profiles of every release must open, so a new field has a default, and is not written when it has that value.

mod advice;
pub mod journal;
pub mod kernel_name;
pub mod recording;
mod timeline;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize, Serializer};
use std::{
    borrow::Cow,
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fmt,
    ops::{AddAssign, Not},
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<Waits>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Process {
    pub program: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// Since 1970. The timeline counts from the earliest process's.
    pub began_microseconds: u64,
    pub nanoseconds: u64,
    /// The timeline leaves out spans that are shorter. The rows leave out nothing.
    pub shortest_span_nanoseconds: u64,
    /// It did not reach its exit. `nanoseconds` then ends with its last operation.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_cut_short: bool,
    /// Its journal could not grow, so its later work is missing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_lost_work: bool,
    /// Its part of the rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub totals: BTreeMap<Operation, Cost>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peak_memory: Vec<Peak>,
}

/// The most that a device has held at once in mappings, blocks and `declare target` variables.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Peak {
    pub device: i32,
    pub bytes: u64,
    /// Of the allocation that reached it.
    pub place: Option<Place>,
}

/// Why a wait for the device would remain with run-ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitCause {
    CopyBack,
    LargeUpload,
    HostMemory,
    DeviceAddress,
    OtherDevice,
    HostCall,
    SharedVariable,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WaitSubject {
    pub place: Option<Place>,
    pub routine: Option<String>,
    /// `None` if run-ahead would remove the wait.
    pub cause: Option<WaitCause>,
    pub name: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waits {
    #[serde(flatten)]
    pub subject: WaitSubject,
    pub count: u64,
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

impl WasteKind {
    pub const ALL: [Self; 6] = [
        Self::SentAgain,
        Self::SentBack,
        Self::ReturnedUnchanged,
        Self::RepeatedAllocation,
        Self::UnusedTransfer,
        Self::UnusedAllocation,
    ];
}

#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
}

/// What the runtime moves beside a variable's data. No clause controls it, so it is never called waste.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Descriptor,
    Pointer,
}

impl Subject {
    /// The variable or the routine, for people.
    pub fn title(&self) -> Option<String> {
        let name = self.name.clone().or(self.routine.clone());
        let part = self.part.map(|part| if part == Part::Pointer { "(pointer)" } else { "(descriptor)" }.into());
        name.into_iter().chain(part).reduce(|name, part| format!("{name} {part}"))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub cost: Cost,
    /// The parts of the cost that could be saved. No operation is in two of them.
    pub waste: BTreeMap<WasteKind, Cost>,
    /// What would remove the repeats among its operations, if an edit is known to keep the run's results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// The row is a `target update`, which can be left out where it repeats.
    SkipUpdate,
    /// It is a clause with `always`, of which the same holds.
    SkipAlways,
    /// A `target data` round the loop, which sends the data or only allocates it. The clauses inside then copy
    /// nothing, so a `target update` takes the place of each of `updates`.
    KeepMapped { sends: bool, updates: BTreeSet<Subject> },
}

impl Row {
    pub fn totals(rows: &[Self]) -> BTreeMap<Operation, Cost> {
        let mut totals = BTreeMap::new();
        rows.iter().for_each(|row| *totals.entry(row.subject.operation).or_default() += row.cost);
        totals
    }

    /// Adds the same row of another process. The remedy must then suit both.
    pub fn absorb(&mut self, other: Self) {
        self.cost += other.cost;
        other.waste.into_iter().for_each(|(kind, cost)| *self.waste.entry(kind).or_default() += cost);
        self.remedy = match (self.remedy.take(), other.remedy) {
            (Some(Remedy::KeepMapped { sends, updates }), Some(Remedy::KeepMapped { sends: also, updates: more })) => {
                Some(Remedy::KeepMapped { sends: sends || also, updates: &updates | &more })
            }
            (ours, theirs) => ours.filter(|ours| Some(ours) == theirs.as_ref()),
        };
    }
}

/// A span (`ph` is `X`), a counter's value (`C`), or the name of a process or a track (`M`). Times are microseconds.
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

impl TraceEvent<'_> {
    pub fn into_owned(self) -> TraceEvent<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        let Self { ph, name, cat, pid, tid, ts, dur, args } = self;
        let Details { name: title, place, device, bytes, thread, symbol } = args;
        let args =
            Details { name: title.map(own), place: place.map(own), device, bytes, thread, symbol: symbol.map(own) };
        TraceEvent { ph, name: own(name), cat: own(cat), pid, tid, ts, dur, args }
    }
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
    /// The thread that asked for an operation on a device's track.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<u32>,
    /// A kernel's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<Cow<'a, str>>,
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
