//! Time, bytes and counts by place and variable. It grows with the program's text, not with its run.

use omptarget_listener::{CallSite, Name, Runtime};
use omptarget_profile_file::{Cost, Operation, Place, Row, Subject, WasteKind};
use omptarget_support::objects;
use rustc_hash::FxHashMap;

/// It takes the loader's lock, so the profiler's own must not be held.
pub fn place_of(call_site: CallSite, runtime: &Runtime) -> Option<Place> {
    match call_site {
        CallSite::Construct(site) => {
            runtime.location(site).map(|at| Place::Source { file: at.file, line: at.line, function: at.function })
        }
        CallSite::Directive(call) | CallSite::Call(call) => {
            objects::locate(call).map(|(path, address)| Place::Code { object: path.to_string_lossy().into(), address })
        }
    }
}

/// Identifies a row without looking up its name or location.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub call_site: CallSite,
    /// Empty for a construct.
    pub routine: &'static str,
    pub name: Name,
    pub operation: Operation,
}

impl Key {
    /// Like `place_of`, it takes the loader's lock.
    pub fn subject(self, runtime: &Runtime) -> Subject {
        let routine = (!self.routine.is_empty()).then(|| self.routine.into());
        let (place, name) = (place_of(self.call_site, runtime), runtime.expression(self.name));
        Subject { place, operation: self.operation, name, routine }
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

#[derive(Default)]
pub struct Totals {
    pub rows: Vec<Row>,
    by_key: FxHashMap<Key, u32>,
    by_subject: FxHashMap<Subject, u32>,
}

impl Totals {
    pub fn find(&self, key: &Key) -> Option<u32> {
        self.by_key.get(key).copied()
    }

    pub fn add_row(&mut self, key: Key, subject: Subject) -> u32 {
        let row = *self.by_subject.entry(subject).or_insert_with_key(|subject| {
            self.rows.push(Row { subject: subject.clone(), cost: Cost::default(), waste: Default::default() });
            self.rows.len() as u32 - 1
        });
        self.by_key.insert(key, row);
        row
    }

    /// A library has gone, and another may take its addresses.
    pub fn forget_addresses(&mut self) {
        self.by_key.clear();
    }

    pub fn add(&mut self, sample: Sample) {
        self.rows[sample.row as usize].cost += sample.into();
    }

    pub fn add_waste(&mut self, kind: WasteKind, sample: Sample) {
        *self.rows[sample.row as usize].waste.entry(kind).or_default() += sample.into();
    }
}
