//! The entries of a profile's journal, and the profile that they make.

use crate::{
    Cost, Peak, Place, Process, Row, Subject, Summary, WaitSubject, Waits, WasteKind, advice,
    journal::{self, read},
};
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// Rows and constructs are each numbered in the order of their entries.
#[derive(Serialize, Deserialize)]
pub enum Label {
    /// With `Progress`.
    Process(Process),
    /// With `Counters`.
    Row(Subject),
    /// With the number of times that it has run.
    Construct(Construct),
    /// With their number.
    Waits(WaitSubject),
    /// A device's number, with `Memory`.
    Memory(i32),
    /// With a `Block` of them.
    Spans,
    Levels,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Construct {
    pub directive: String,
    pub place: Option<Place>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Progress {
    pub nanoseconds: u64,
    pub shortest_span_nanoseconds: u64,
    pub has_ended: u64,
}

/// In place of a row's or a construct's number.
pub const NONE: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Counters {
    pub cost: Cost,
    /// In the order of `WasteKind::ALL`.
    pub waste: [Cost; WasteKind::ALL.len()],
    /// Uploads of data that had never been mapped before.
    pub first_uploads: u64,
    pub construct: u32,
    /// Rows that have had the same host data form a tree. This is the parent, which is an earlier row, or else itself.
    pub relative: u32,
    /// The constants below.
    pub facts: u64,
}

impl Counters {
    /// It has copied because a mapping began or ended.
    pub const AT_MAPPING: u64 = 1;
    /// It has copied data that stayed mapped.
    pub const WHILE_MAPPED: u64 = 1 << 1;
    pub const IS_UPDATE: u64 = 1 << 2;
    /// A copy of it would be needless only if earlier storage had been kept.
    pub const NEEDS_OLD_STORAGE: u64 = 1 << 3;
    /// Keeping its data mapped could change what the program does, in a way that the profiler does not follow.
    pub const UNSAFE_TO_KEEP: u64 = 1 << 4;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Memory {
    pub bytes: u64,
    pub peak_bytes: u64,
    pub peak_row: u64,
}

#[repr(C)]
#[derive(Debug, Default, Clone, Copy, Pod, Zeroable)]
pub struct Span {
    pub began: u64,
    pub nanoseconds: u64,
    pub bytes: u64,
    /// `NONE` for a construct's own span.
    pub row: u32,
    pub construct: u32,
    pub thread: u32,
    pub device: i32,
}

/// A device's memory in use from some time on.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Level {
    pub time: u64,
    pub bytes: u64,
    pub device: i64,
}

pub const BLOCK_LENGTH: usize = 256;

/// A part of a list.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Block<T> {
    pub count: u64,
    pub items: [T; BLOCK_LENGTH],
}

// SAFETY: both items are whole words with the alignment of `count`, so there is no padding.
unsafe impl Pod for Block<Span> {}
// SAFETY: as above.
unsafe impl Pod for Block<Level> {}

fn items<T: Pod>(data: &[u8]) -> Option<Vec<T>>
where
    Block<T>: Pod,
{
    let block = read::<Block<T>>(data)?;
    Some(block.items.get(..block.count as usize)?.into())
}

/// What one process has recorded.
#[derive(Default)]
pub struct Recording {
    pub summary: Summary,
    pub(crate) constructs: Vec<Construct>,
    pub(crate) spans: Vec<Span>,
    pub(crate) levels: Vec<Level>,
}

impl Recording {
    /// `None` if the bytes are not a whole journal.
    pub fn from_journal(bytes: &[u8]) -> Option<Self> {
        let contents = journal::parse(bytes)?;
        let mut recording = Self::default();
        let (mut process, mut counters, mut runs, mut memories) = (None, Vec::new(), Vec::new(), Vec::new());
        let Self { summary: Summary { rows, waits, processes }, constructs, spans, levels } = &mut recording;
        for (label, data) in contents.entries {
            match label {
                Label::Process(known) => process = Some((known, read::<Progress>(data)?)),
                Label::Row(subject) => {
                    let figures = read::<Counters>(data)?;
                    let waste = WasteKind::ALL.into_iter().zip(figures.waste).filter(|(_, cost)| cost.count > 0);
                    rows.push(Row { subject, cost: figures.cost, waste: waste.collect(), remedy: None });
                    counters.push(figures);
                }
                Label::Construct(construct) => {
                    constructs.push(construct);
                    runs.push(read(data)?);
                }
                Label::Waits(subject) => waits.push(Waits { subject, count: read(data)? }),
                Label::Memory(device) => memories.push((device, read::<Memory>(data)?)),
                Label::Spans => spans.extend(items::<Span>(data)?),
                Label::Levels => levels.extend(items::<Level>(data)?),
            }
        }
        advice::add_remedies(rows, &counters, &runs);
        let (mut process, progress) = process?;
        process.nanoseconds = progress.nanoseconds;
        process.shortest_span_nanoseconds = progress.shortest_span_nanoseconds;
        (process.is_cut_short, process.has_lost_work) = (progress.has_ended == 0, contents.is_abandoned);
        process.totals = Row::totals(rows);
        process.peak_memory.extend(memories.into_iter().map(|(device, memory)| {
            let place = rows.get(memory.peak_row as usize).and_then(|row| row.subject.place.clone());
            Peak { device, bytes: memory.peak_bytes, place }
        }));
        processes.push(process);
        // A construct comes before what it holds, also if they begin together.
        spans.sort_unstable_by_key(|span| (span.began, std::cmp::Reverse(span.nanoseconds)));
        levels.sort_by_key(|level| level.time);
        Some(recording)
    }
}
