//! Works out an edit that removes repeated copies and allocations, and leaves the same bytes on both sides.
//!
//! A `target data` round a loop silences every clause inside that maps the same data. So each of those clauses that has
//! ever changed a byte needs a `target update` in its place.

use crate::{Operation, Remedy, Row, WasteKind, recording::Counters};
use std::collections::{BTreeMap, BTreeSet};

/// A longer edit is no help.
const MOST_UPDATES: usize = 6;

struct Member<'a> {
    row: &'a Row,
    counters: &'a Counters,
    /// How often its construct has run.
    runs: u64,
}

impl Member<'_> {
    fn has(&self, facts: u64) -> bool {
        self.counters.facts & facts != 0
    }

    fn comes_with_mapping(&self) -> bool {
        self.row.subject.operation == Operation::Allocation || self.has(Counters::AT_MAPPING)
    }

    /// A construct that sometimes finds its data mapped must not get an update, which would then run too.
    fn is_safe(&self) -> bool {
        let is_regular = self.row.cost.count >= self.runs && self.row.subject.name.is_some();
        !self.has(Counters::UNSAFE_TO_KEEP) && (is_regular || !self.comes_with_mapping())
    }

    fn needs_update(&self) -> bool {
        let repeats = [WasteKind::SentAgain, WasteKind::SentBack, WasteKind::ReturnedUnchanged];
        let spared = repeats.map(|kind| self.counters.waste[kind as usize].count);
        let spared = spared.into_iter().fold(self.counters.first_uploads, u64::saturating_add);
        self.has(Counters::AT_MAPPING) && self.row.cost.count > spared
    }
}

fn keep_mapped(group: &[Member<'_>]) -> Option<Remedy> {
    let updates: BTreeSet<_> = group.iter().filter(|it| it.needs_update()).map(|it| it.row.subject.clone()).collect();
    let is_upload = |it: &Member<'_>| it.has(Counters::AT_MAPPING) && it.row.subject.operation == Operation::ToDevice;
    let sends = group.iter().any(|it| is_upload(it) && !it.needs_update());
    (group.iter().all(Member::is_safe) && updates.len() <= MOST_UPDATES)
        .then_some(Remedy::KeepMapped { sends, updates })
}

/// `runs` says how often each construct has run.
pub fn add_remedies(rows: &mut [Row], counters: &[Counters], runs: &[u64]) {
    let (mut roots, mut groups) = (Vec::new(), BTreeMap::<usize, Vec<_>>::new());
    let member = |index: usize| {
        let runs = runs.get(counters[index].construct as usize).copied().unwrap_or(u64::MAX);
        Member { row: &rows[index], counters: &counters[index], runs }
    };
    for (index, own) in counters.iter().enumerate() {
        roots.push(roots.get(own.relative as usize).copied().unwrap_or(index));
        groups.entry(roots[index]).or_default().push(member(index));
    }
    let for_groups: BTreeMap<_, _> = groups.iter().map(|(root, group)| (root, keep_mapped(group))).collect();
    let remedy = |index| match member(index) {
        it if it.row.subject.routine.is_some() || it.row.subject.operation == Operation::Kernel => None,
        it if it.comes_with_mapping() => for_groups[&roots[index]].clone().filter(|_| !it.has(Counters::WHILE_MAPPED)),
        it if it.has(Counters::NEEDS_OLD_STORAGE) => None,
        it if it.has(Counters::IS_UPDATE) => Some(Remedy::SkipUpdate),
        _ => Some(Remedy::SkipAlways),
    };
    let remedies: Vec<_> = (0..rows.len()).map(remedy).collect();
    rows.iter_mut().zip(remedies).for_each(|(row, remedy)| row.remedy = remedy);
}
