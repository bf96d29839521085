//! Time, bytes and counts by place and variable, in the journal. They grow with the program's text, not with its run.

use crate::timeline::Timeline;
use omptarget_listener::{CallSite, ConstructKind, Name, Runtime, Site, Wait};
use omptarget_profile_file::{
    Cost, Operation, Part, Place, Process, Subject, WaitCause, WaitSubject, WasteKind,
    journal::{Journal, Slot},
    recording::{Construct, Counters, Label, Level, Memory, Progress, Span},
};
use omptarget_support::objects;
use rustc_hash::FxHashMap;
use std::hash::{Hash, Hasher};

fn place_of(call_site: CallSite, runtime: &Runtime) -> Option<Place> {
    match call_site {
        CallSite::Construct(site) => {
            runtime.location(site).map(|at| Place::Source { file: at.file, line: at.line, function: at.function })
        }
        CallSite::Directive(call) | CallSite::Call(call) => {
            objects::locate(call).map(|(path, address)| Place::Code { object: path.to_string_lossy().into(), address })
        }
    }
}

/// Identifies an entry of the journal without looking up its name or location.
pub trait Key: Copy + Eq + Hash + 'static {
    type Subject: Clone + Eq + Hash;
    type Data: bytemuck::Pod;

    /// It takes the loader's lock, so the profiler's own must not be held.
    fn subject(self, routine: Option<String>, runtime: &Runtime) -> Self::Subject;
    fn label(subject: Self::Subject) -> Label;
    fn entries(log: &mut Log) -> (&mut Entries<Self>, &mut Journal);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowKey(pub CallSite, pub Name, pub Operation, pub Option<Part>);

/// One word, since a small construct looks up many rows.
impl Hash for RowKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let (CallSite::Construct(Site(site)) | CallSite::Directive(site) | CallSite::Call(site)) = self.0;
        hasher.write_usize(site.rotate_left(24) ^ self.1.0.rotate_left(3) ^ self.2 as usize);
    }
}

impl Key for RowKey {
    type Subject = Subject;
    type Data = Counters;

    fn subject(self, routine: Option<String>, runtime: &Runtime) -> Subject {
        Subject {
            place: place_of(self.0, runtime),
            operation: self.2,
            name: runtime.expression(self.1),
            routine,
            part: self.3,
        }
    }

    fn label(subject: Subject) -> Label {
        Label::Row(subject)
    }

    fn entries(log: &mut Log) -> (&mut Entries<Self>, &mut Journal) {
        (&mut log.rows, &mut log.journal)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConstructKey(pub CallSite, pub ConstructKind);

impl Key for ConstructKey {
    type Subject = Construct;
    type Data = u64;

    fn subject(self, _: Option<String>, runtime: &Runtime) -> Construct {
        let directive = match self.1 {
            ConstructKind::Target => "target",
            ConstructKind::EnterData => "target enter data",
            ConstructKind::ExitData => "target exit data",
            ConstructKind::Update => "target update",
        };
        Construct { directive: directive.into(), place: place_of(self.0, runtime) }
    }

    fn label(subject: Construct) -> Label {
        Label::Construct(subject)
    }

    fn entries(log: &mut Log) -> (&mut Entries<Self>, &mut Journal) {
        (&mut log.constructs, &mut log.journal)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct WaitKey(pub CallSite, pub Name, pub Option<Wait>);

impl Key for WaitKey {
    type Subject = WaitSubject;
    type Data = u64;

    fn subject(self, routine: Option<String>, runtime: &Runtime) -> WaitSubject {
        let cause = self.2.map(|cause| match cause {
            Wait::CopyBack => WaitCause::CopyBack,
            Wait::LargeUpload => WaitCause::LargeUpload,
            Wait::HostMemory => WaitCause::HostMemory,
            Wait::DeviceAddress => WaitCause::DeviceAddress,
            Wait::OtherDevice => WaitCause::OtherDevice,
            Wait::HostCall => WaitCause::HostCall,
            Wait::SharedVariable => WaitCause::SharedVariable,
        });
        WaitSubject { place: place_of(self.0, runtime), routine, cause, name: runtime.expression(self.1) }
    }

    fn label(subject: WaitSubject) -> Label {
        Label::Waits(subject)
    }

    fn entries(log: &mut Log) -> (&mut Entries<Self>, &mut Journal) {
        (&mut log.waits, &mut log.journal)
    }
}

/// The entries of one kind, by their numbers.
pub struct Entries<K: Key> {
    slots: Vec<Slot<K::Data>>,
    by_key: FxHashMap<K, u32>,
    by_subject: FxHashMap<K::Subject, u32>,
}

impl<K: Key> Default for Entries<K> {
    fn default() -> Self {
        Self { slots: Vec::new(), by_key: FxHashMap::default(), by_subject: FxHashMap::default() }
    }
}

/// One operation's cost, and the row that it is in.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub row: u32,
    pub bytes: u64,
    pub nanoseconds: u64,
}

impl From<Sample> for Cost {
    fn from(Sample { bytes, nanoseconds, .. }: Sample) -> Self {
        Self { count: 1, bytes, nanoseconds }
    }
}

pub struct Log {
    pub journal: Journal,
    progress: Slot<Progress>,
    rows: Entries<RowKey>,
    constructs: Entries<ConstructKey>,
    waits: Entries<WaitKey>,
    /// By device.
    memories: Vec<Option<Slot<Memory>>>,
    timeline: Timeline,
}

impl Log {
    pub fn new(mut journal: Journal, process: Process, shortest_span_nanoseconds: u64) -> Self {
        let progress: Slot<Progress> = journal.add(&Label::Process(process));
        journal[progress].shortest_span_nanoseconds = shortest_span_nanoseconds;
        let (rows, constructs, waits, memories) = Default::default();
        Self {
            journal,
            progress,
            rows,
            constructs,
            waits,
            memories,
            timeline: Timeline::new(shortest_span_nanoseconds),
        }
    }

    pub fn find<K: Key>(&mut self, key: K) -> Option<u32> {
        K::entries(self).0.by_key.get(&key).copied()
    }

    #[cold]
    pub fn add<K: Key>(&mut self, key: K, subject: K::Subject) -> u32 {
        let (Entries { slots, by_key, by_subject }, journal) = K::entries(self);
        let number = *by_subject.entry(subject).or_insert_with_key(|subject| {
            slots.push(journal.add(&K::label(subject.clone())));
            slots.len() as u32 - 1
        });
        by_key.insert(key, number);
        number
    }

    pub fn data<K: Key>(&mut self, number: u32) -> &mut K::Data {
        let (entries, journal) = K::entries(self);
        &mut journal[entries.slots[number as usize]]
    }

    pub fn row(&mut self, row: u32) -> &mut Counters {
        self.data::<RowKey>(row)
    }

    /// A library has gone, and another may take its addresses.
    pub fn forget_addresses(&mut self) {
        self.rows.by_key.clear();
        self.constructs.by_key.clear();
        self.waits.by_key.clear();
    }

    pub fn add_span(&mut self, span: Span) {
        self.journal[self.progress].nanoseconds = span.began + span.nanoseconds;
        if span.nanoseconds >= self.timeline.shortest_nanoseconds {
            self.timeline.add(&mut self.journal, span);
            self.journal[self.progress].shortest_span_nanoseconds = self.timeline.shortest_nanoseconds;
        }
    }

    pub fn add_operation(&mut self, span: Span) -> Sample {
        let sample = Sample { row: span.row, bytes: span.bytes, nanoseconds: span.nanoseconds };
        let counters = self.row(span.row);
        if counters.cost.count == 0 {
            (counters.construct, counters.relative) = (span.construct, span.row);
        } else if counters.construct != span.construct {
            counters.facts |= Counters::UNSAFE_TO_KEEP;
        }
        counters.cost += sample.into();
        self.add_span(span);
        sample
    }

    pub fn add_waste(&mut self, kind: WasteKind, sample: Sample) {
        self.row(sample.row).waste[kind as usize] += sample.into();
    }

    fn root(&mut self, mut row: u32) -> u32 {
        while self.row(row).relative != row {
            row = self.row(row).relative;
        }
        row
    }

    /// Two rows have had the same host data.
    pub fn relate(&mut self, one: u32, other: u32) {
        if one != other && self.row(one).relative != self.row(other).relative {
            let roots = (self.root(one), self.root(other));
            for row in [roots.0, roots.1, one, other] {
                self.row(row).relative = roots.0.min(roots.1);
            }
        }
    }

    /// `row` is the allocation's, and `time` is for the timeline.
    pub fn change_memory(&mut self, device: i32, change: i64, row: u32, time: Option<u64>) {
        let Ok(index) = usize::try_from(device) else { return };
        if index >= self.memories.len() {
            self.memories.resize(index + 1, None);
        }
        let slot = *self.memories[index].get_or_insert_with(|| self.journal.add(&Label::Memory(device)));
        let memory = &mut self.journal[slot];
        memory.bytes = memory.bytes.saturating_add_signed(change);
        let bytes = memory.bytes;
        if bytes > memory.peak_bytes {
            (memory.peak_bytes, memory.peak_row) = (bytes, row.into());
        }
        if let Some(time) = time {
            self.timeline.add_level(&mut self.journal, Level { time, bytes, device: device.into() });
        }
    }

    pub fn end(&mut self, nanoseconds: u64, has_ended: bool) {
        let progress = &mut self.journal[self.progress];
        (progress.nanoseconds, progress.has_ended) = (nanoseconds, has_ended.into());
    }
}
