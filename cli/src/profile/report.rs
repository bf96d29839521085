//! The profile's report: its table, its waste, and the figures that hold on any device.

use super::{balance, merge::Merged, waits, waste};
use crate::text::{self, Palette, counted, printable};
use omptarget_profile_file::{Cost, Operation, Peak, Place, Process, Row, Subject, WasteKind, kernel_name};
use omptarget_symbols::Symbols;
use serde::Serialize;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Write,
};

const MAX_ROWS: usize = 20;
const MAX_FINDINGS: usize = 10;
const MAX_WAITS: usize = 5;

/// Waste is noise if it is less than this share of the time, of the bytes and of the operations.
const NOISE_PERCENT: u128 = 1;
/// It is also noise if it is less than both of these, which take a GPU about a millisecond.
const NOISE_BYTES: u64 = 2 << 10;
const NOISE_COUNT: u64 = 100;
/// So is allocating less than this again. The pool serves that sooner than the updates of its fix would run.
const NOISE_ALLOCATION_BYTES: u64 = 1 << 10;
/// And so is what happens to less than one in this many of a row's operations, which is mostly chance.
const NOISE_RARITY: u64 = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Measure {
    Time,
    Bytes,
    #[value(alias = "counts")]
    Count,
}

impl Measure {
    fn rank(self, cost: Cost) -> Reverse<(u64, u64)> {
        Reverse(match self {
            Self::Time => (cost.nanoseconds, cost.bytes),
            Self::Bytes => (cost.bytes, cost.count),
            Self::Count => (cost.count, cost.bytes),
        })
    }
}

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
    fix: String,
    is_noise: bool,
}

#[derive(Serialize)]
pub struct Report<'a> {
    processes: &'a [Process],
    totals: BTreeMap<Operation, Cost>,
    rows: Vec<Line<'a>>,
    waste: Vec<Finding<'a>>,
    wasted_nanoseconds: u64,
    wasted_copies: Cost,
    /// The most on one device of one process.
    peak_memory: Option<&'a Peak>,
    imbalance: Vec<balance::Spread>,
    waits: waits::Report<'a>,
    unreadable_files: usize,
}

pub fn place_text(place: &Option<Place>) -> String {
    place.as_ref().map_or("(no -g)".into(), |place| text::from_current_folder(&place.to_string()))
}

/// A kernel is named by its function, which is easier to read than its symbol.
fn name_of(subject: &Subject) -> String {
    match (&subject.place, subject.operation, &subject.name) {
        (Some(Place::Source { function, .. }), Operation::Kernel, _) if !function.is_empty() => {
            format!("in {}", kernel_name::demangled(function))
        }
        (_, Operation::Kernel, Some(symbol)) => kernel_name::readable(symbol),
        _ => subject.title().unwrap_or_default(),
    }
}

pub fn more(count: usize, shown: usize) -> String {
    if count > shown { format!("... and {} more, which --all lists\n", count - shown) } else { String::new() }
}

fn sum<'a>(costs: impl IntoIterator<Item = &'a Cost>) -> Cost {
    let mut sum = Cost::default();
    costs.into_iter().for_each(|&cost| sum += cost);
    sum
}

fn is_copy(operation: Operation) -> bool {
    !matches!(operation, Operation::Kernel | Operation::Allocation)
}

fn is_noise(kind: WasteKind, waste: Cost, whole: Cost) -> bool {
    let is_little = |part: u64, whole: u64| u128::from(part) * 100 < u128::from(whole) * NOISE_PERCENT;
    kind == WasteKind::RepeatedAllocation && waste.bytes / waste.count.max(1) < NOISE_ALLOCATION_BYTES
        || waste.bytes < NOISE_BYTES && waste.count < NOISE_COUNT
        || is_little(waste.nanoseconds, whole.nanoseconds)
            && is_little(waste.bytes, whole.bytes)
            && is_little(waste.count, whole.count)
}

impl<'a> Report<'a> {
    pub fn new(merged: &'a Merged, measure: Measure) -> Self {
        let (summary, totals) = (&merged.summary, Row::totals(&merged.summary.rows));
        let whole = sum(totals.values());
        let mut rows: Vec<_> = summary.rows.iter().map(|row| Line { subject: &row.subject, cost: row.cost }).collect();
        let mut waste = Vec::new();
        for row in &summary.rows {
            waste.extend(row.waste.iter().map(|(&kind, &cost)| Finding {
                kind,
                line: Line { subject: &row.subject, cost },
                problem: waste::problem(kind, &row.subject, cost),
                fix: waste::fix(kind, row),
                is_noise: is_noise(kind, cost, whole) || cost.count.saturating_mul(NOISE_RARITY) < row.cost.count,
            }));
        }
        rows.sort_by_key(|line| measure.rank(line.cost));
        waste.sort_by_key(|finding| (finding.is_noise, measure.rank(finding.line.cost)));
        let wasted = || waste.iter().map(|finding| &finding.line);
        Self {
            processes: &summary.processes,
            wasted_nanoseconds: sum(wasted().map(|line| &line.cost)).nanoseconds,
            wasted_copies: sum(wasted().filter(|line| is_copy(line.subject.operation)).map(|line| &line.cost)),
            peak_memory: summary.processes.iter().flat_map(|it| &it.peak_memory).max_by_key(|peak| peak.bytes),
            imbalance: balance::spreads(merged),
            waits: waits::Report::new(&summary.waits),
            unreadable_files: merged.failures.len(),
            totals,
            rows,
            waste,
        }
    }

    fn share(&self, nanoseconds: u64) -> String {
        format!("{:.1}%", 100.0 * nanoseconds as f64 / sum(self.totals.values()).nanoseconds.max(1) as f64)
    }

    fn copies(&self) -> Cost {
        sum(self.totals.iter().filter(|(operation, _)| is_copy(**operation)).map(|(_, cost)| cost))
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
        let (offload, run) = (text::time(sum(self.totals.values()).nanoseconds), text::time(longest.nanoseconds));
        let mut out = format!("{}: {offload} of offload work in a run of {run}\n", palette.strong(title));
        if !self.rows.is_empty() {
            let limit = |limit| if all { usize::MAX } else { limit };
            self.render_totals(&mut out);
            self.render_rows(&mut out, limit(MAX_ROWS), palette);
            out += &balance::render(&self.imbalance, palette);
            out += &self.waits.render(limit(MAX_WAITS), palette);
            self.render_waste(&mut out, all, palette);
        }
        self.render_notes(&mut out, palette);
        out
    }

    fn render_totals(&self, out: &mut String) {
        let time =
            |(operation, cost): (&Operation, &Cost)| format!("{} {}", operation.label(), text::time(cost.nanoseconds));
        _ = writeln!(out, "{}", self.totals.iter().map(time).collect::<Vec<_>>().join(", "));
        let (kernels, copies) = (sum(self.totals.get(&Operation::Kernel)).count, self.copies());
        let noun = if copies.count == 1 { "copy" } else { "copies" };
        _ = write!(
            out,
            "{}, {} {noun} of {} in all",
            counted(kernels, "kernel"),
            copies.count,
            text::bytes(copies.bytes)
        );
        if let Some(Peak { device, bytes, place }) = self.peak_memory {
            let place = place.as_ref().map(|_| format!(", at {}", printable(&place_text(place)))).unwrap_or_default();
            _ = write!(out, "; peak memory {} on device {device}{place}", text::bytes(*bytes));
        }
        *out += "\n\n";
    }

    fn render_rows(&self, out: &mut String, limit: usize, palette: Palette) {
        let cells = |&Line { subject, cost }: &Line<'_>| {
            let bytes = if subject.operation == Operation::Kernel { String::new() } else { text::bytes(cost.bytes) };
            let (time, share) = (text::time(cost.nanoseconds), self.share(cost.nanoseconds));
            let (operation, place) = (subject.operation.label().into(), place_text(&subject.place));
            [time, share, cost.count.to_string(), bytes, operation, place, name_of(subject)]
        };
        let rows: Vec<_> = self.rows.iter().take(limit).map(cells).collect();
        *out += &text::table(["time", "share", "count", "bytes", "operation", "place", "variable"], 4, &rows, palette);
        *out += &more(self.rows.len(), limit);
    }

    fn render_waste(&self, out: &mut String, all: bool, palette: Palette) {
        // The variables of one directive often share their problem and its fix.
        let mut groups = Vec::<Vec<&Finding<'_>>>::new();
        let mut indices = HashMap::new();
        for finding in self.waste.iter().filter(|finding| all || !finding.is_noise) {
            let Finding { kind, line: Line { subject, .. }, fix, .. } = finding;
            let index = *indices.entry((*kind as usize, &subject.place, fix)).or_insert(groups.len());
            groups.resize(groups.len().max(index + 1), Vec::new());
            groups[index].push(finding);
        }
        groups.truncate(if all { usize::MAX } else { MAX_FINDINGS });
        let shown = groups.iter().map(Vec::len).sum();
        if shown == 0 {
            let verdict = if self.waste.is_empty() { "No waste found." } else { "No waste above the noise floor." };
            _ = writeln!(out, "\n{}", palette.good(verdict));
            return;
        }
        let (time, share) = (text::time(self.wasted_nanoseconds), self.share(self.wasted_nanoseconds));
        _ = write!(out, "\n{}: {time} could be saved, {share} of the offload work", palette.strong("Waste"));
        let (wasted, copies) = (self.wasted_copies, self.copies());
        if wasted.count > 0 {
            let (bytes, all_bytes) = (text::bytes(wasted.bytes), text::bytes(copies.bytes));
            _ = write!(out, "; {} of {} copies, {bytes} of {all_bytes}", wasted.count, copies.count);
        }
        *out += "\n";
        let mut edits = HashSet::new();
        for group in groups {
            let (Finding { line, problem, fix, .. }, others) = (group[0], &group[1..]);
            let place = palette.strong(printable(&place_text(&line.subject.place)));
            let time = palette.bad(text::time(sum(group.iter().map(|it| &it.line.cost)).nanoseconds));
            _ = writeln!(out, "{place}: {time}: {}", printable(problem));
            if !others.is_empty() {
                let names: Vec<_> = others.iter().map(|it| format!("'{}'", name_of(it.line.subject))).collect();
                _ = writeln!(out, "    also: {}", printable(&names.join(", ")));
            }
            // One edit often removes both a copy and an allocation, and it is to be made once.
            let is_known = fix.contains("'target data") && !edits.insert(fix);
            let fix = if is_known { "the edit that is given above for it".into() } else { printable(fix) };
            _ = writeln!(out, "    {} {fix}", palette.good("fix:"));
        }
        *out += &more(self.waste.len(), shown);
    }

    fn render_notes(&self, out: &mut String, palette: Palette) {
        let mut notes = String::new();
        let mut note = |applies: fn(&Process) -> bool, text: &str| {
            let count = self.processes.iter().filter(|process| applies(process)).count();
            let who =
                if self.processes.len() == 1 { "the process".into() } else { format!("{count} of the processes") };
            if count > 0 {
                notes += &text::note(&format!("{who} {text}"), palette);
            }
        };
        note(|process| process.is_cut_short, "ended early, by a signal, _exit or exec; the work until then is counted");
        note(|process| process.has_lost_work, "could not write the whole journal, so the later work is missing");
        let mut symbols = Symbols::default();
        let lacks_debug_info = |line: &Line<'_>| match &line.subject.place {
            Some(Place::Source { .. }) => false,
            Some(Place::Code { object, .. }) => !symbols.has_lines(object.as_ref()),
            None => true,
        };
        if self.rows.iter().any(lacks_debug_info) {
            notes += "Compile with -g to see every variable and line.\n";
        }
        if !notes.is_empty() {
            _ = write!(out, "\n{notes}");
        }
    }
}
