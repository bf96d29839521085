//! The profile's table, and what it says of waste.

use crate::text::{self, Palette, counted, printable};
use omptarget_profile_file::{Cost, Operation, Place, Process, Subject, Summary, WasteKind};
use omptarget_symbols::Symbols;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, fmt::Write};

const MAX_ROWS: usize = 20;
const MAX_FINDINGS: usize = 10;

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    subject: &'a Subject,
    #[serde(flatten)]
    cost: Cost,
}

#[derive(Serialize)]
struct Finding<'a> {
    kind: WasteKind,
    #[serde(flatten)]
    line: Line<'a>,
    problem: String,
    fix: &'static str,
}

#[derive(Serialize)]
pub struct Report<'a> {
    processes: &'a [Process],
    totals: BTreeMap<Operation, Cost>,
    rows: Vec<Line<'a>>,
    waste: Vec<Finding<'a>>,
    wasted_nanoseconds: u64,
}

fn problem(kind: WasteKind, subject: &Subject, cost: Cost) -> String {
    let what = match (&subject.name, &subject.routine) {
        (Some(name), _) => format!("'{name}'"),
        (None, Some(routine)) if subject.operation == Operation::Allocation => format!("a block from {routine}"),
        (None, Some(routine)) => format!("the data of {routine}"),
        (None, None) => "data".into(),
    };
    let happens = match kind {
        WasteKind::SentAgain => "is sent again with the same bytes",
        WasteKind::SentBack => "makes a round trip: it is sent back as it came from the device",
        WasteKind::ReturnedUnchanged => "makes a round trip: it comes back as the host already has it",
        WasteKind::RepeatedAllocation => "is freed and allocated again",
        WasteKind::UnusedTransfer => "is sent, and no kernel uses it before it is overwritten or freed",
        WasteKind::UnusedAllocation => "is allocated, and no kernel uses it",
    };
    format!("{what} {happens} ({}, {})", counted(cost.count, "time"), text::bytes(cost.bytes))
}

fn fix(kind: WasteKind, subject: &Subject) -> &'static str {
    match (kind, subject.routine.is_some()) {
        (WasteKind::SentAgain, false) => {
            "map it once, in a 'target data' round the loop; update it only when it changes"
        }
        (WasteKind::SentAgain | WasteKind::SentBack, true) => {
            "keep the block, and copy to it only when the host's data changes"
        }
        (WasteKind::SentBack, false) => {
            "keep it on the device with 'target data'; 'target update from' it where the host reads it"
        }
        (WasteKind::ReturnedUnchanged, false) => {
            "use map(to:) for data that kernels only read; update it only after they write it"
        }
        (WasteKind::ReturnedUnchanged, true) => "copy it only after a kernel has written it",
        (WasteKind::RepeatedAllocation, false) => "map it once, in a 'target data' round the loop",
        (WasteKind::RepeatedAllocation, true) => "allocate it once, and reuse it",
        (WasteKind::UnusedTransfer, false) => "use map(alloc:), or remove the clause",
        (WasteKind::UnusedAllocation, false) => "remove it from the map clause",
        (WasteKind::UnusedTransfer | WasteKind::UnusedAllocation, true) => {
            "remove the call, unless a library uses the block"
        }
    }
}

fn place_of(subject: &Subject) -> String {
    subject.place.as_ref().map_or("(no -g)".into(), |place| text::from_current_folder(&place.to_string()))
}

/// A kernel is named by its function, which is easier to read than its symbol.
fn name_of(subject: &Subject) -> String {
    match (&subject.place, subject.operation) {
        (Some(Place::Source { function, .. }), Operation::Kernel) if !function.is_empty() => format!("in {function}"),
        _ => subject.name.clone().or(subject.routine.clone()).unwrap_or_default(),
    }
}

fn more(out: &mut String, count: usize, shown: usize) {
    if count > shown {
        _ = writeln!(out, "... and {} more, which --all lists", count - shown);
    }
}

impl<'a> Report<'a> {
    pub fn new(summary: &'a Summary) -> Self {
        let (mut totals, mut rows, mut waste) = (BTreeMap::<_, Cost>::new(), Vec::new(), Vec::new());
        let mut wasted = Cost::default();
        for row in &summary.rows {
            let subject = &row.subject;
            *totals.entry(subject.operation).or_default() += row.cost;
            rows.push(Line { subject, cost: row.cost });
            for (&kind, &cost) in &row.waste {
                wasted += cost;
                let (problem, fix) = (problem(kind, subject, cost), fix(kind, subject));
                waste.push(Finding { kind, line: Line { subject, cost }, problem, fix });
            }
        }
        rows.sort_by_key(|line| Reverse(line.cost.nanoseconds));
        waste.sort_by_key(|finding| Reverse(finding.line.cost.nanoseconds));
        Self { processes: &summary.processes, totals, rows, waste, wasted_nanoseconds: wasted.nanoseconds }
    }

    fn offload_nanoseconds(&self) -> u64 {
        self.totals.values().fold(0, |sum, cost| sum.saturating_add(cost.nanoseconds))
    }

    fn share(&self, nanoseconds: u64) -> String {
        format!("{:.1}%", 100.0 * nanoseconds as f64 / self.offload_nanoseconds().max(1) as f64)
    }

    pub fn render(&self, all: bool, palette: Palette) -> String {
        let Some(longest) = self.processes.iter().max_by_key(|process| process.nanoseconds) else {
            return String::new();
        };
        let mut title = format!("Profile of {}", printable(&longest.program));
        match self.processes {
            [Process { rank: Some(rank), .. }] => title += &format!(", rank {rank}"),
            [_] => {}
            several => title += &format!(", the sum of {} processes", several.len()),
        }
        let (offload, run) = (text::time(self.offload_nanoseconds()), text::time(longest.nanoseconds));
        let mut out = format!("{}: {offload} of offload work in a run of {run}\n", palette.strong(title));
        if self.rows.is_empty() {
            return out;
        }
        let totals = self
            .totals
            .iter()
            .map(|(operation, cost)| format!("{} {}", operation.label(), text::time(cost.nanoseconds)));
        _ = writeln!(out, "{}\n", totals.collect::<Vec<_>>().join(", "));
        self.render_rows(&mut out, if all { usize::MAX } else { MAX_ROWS }, palette);
        self.render_waste(&mut out, if all { usize::MAX } else { MAX_FINDINGS }, palette);
        let mut symbols = Symbols::default();
        let lacks_debug_info = |line: &Line<'_>| match &line.subject.place {
            Some(Place::Source { .. }) => false,
            Some(Place::Code { object, .. }) => !symbols.has_lines(object.as_ref()),
            None => true,
        };
        if self.rows.iter().any(lacks_debug_info) {
            out += "\nCompile with -g to see every variable and line.\n";
        }
        out
    }

    fn render_rows(&self, out: &mut String, limit: usize, palette: Palette) {
        let cells = |&Line { subject, cost }: &Line<'_>| {
            let bytes = if subject.operation == Operation::Kernel { String::new() } else { text::bytes(cost.bytes) };
            let (time, share) = (text::time(cost.nanoseconds), self.share(cost.nanoseconds));
            [
                time,
                share,
                cost.count.to_string(),
                bytes,
                subject.operation.label().into(),
                place_of(subject),
                name_of(subject),
            ]
        };
        let rows: Vec<_> = self.rows.iter().take(limit).map(cells).collect();
        *out += &text::table(["time", "share", "count", "bytes", "operation", "place", "variable"], 4, &rows, palette);
        more(out, self.rows.len(), limit);
    }

    fn render_waste(&self, out: &mut String, limit: usize, palette: Palette) {
        if self.waste.is_empty() {
            _ = writeln!(out, "\n{}", palette.good("No waste found."));
            return;
        }
        let (time, share) = (text::time(self.wasted_nanoseconds), self.share(self.wasted_nanoseconds));
        _ = writeln!(out, "\n{}: {time} could be saved, {share} of the offload work", palette.strong("Waste"));
        for Finding { line, problem, fix, .. } in self.waste.iter().take(limit) {
            let place = palette.strong(printable(&place_of(line.subject)));
            let time = palette.bad(text::time(line.cost.nanoseconds));
            _ = writeln!(out, "{place}: {time}: {}\n    {} {fix}", printable(problem), palette.good("fix:"));
        }
        more(out, self.waste.len(), limit);
    }
}
