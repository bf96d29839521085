//! The spans of the timeline. When there are too many, the shortest are dropped, so that the whole run stays in view.

use omptarget_listener::{CallSite, ConstructKind};
use omptarget_profile_file::{Details, Operation, Place, Row, TraceEvent};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// 10 MB in memory and about 45 MB of JSON, which Perfetto opens in seconds.
const MAX_SPANS: usize = 250_000;

#[derive(Debug, Clone, Copy)]
pub enum SpanKind {
    Row(u32),
    /// The number is an index into `Timeline::places`.
    Construct(ConstructKind, u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub kind: SpanKind,
    pub began: u64,
    pub nanoseconds: u64,
    pub bytes: u64,
    pub thread: u32,
    pub device: i32,
}

#[derive(Default)]
pub struct Timeline {
    pub shortest_nanoseconds: u64,
    spans: Vec<Span>,
    places: Vec<Option<Place>>,
    by_call_site: FxHashMap<CallSite, u32>,
}

impl Timeline {
    pub fn new(shortest_nanoseconds: u64) -> Self {
        Self { shortest_nanoseconds, ..Self::default() }
    }

    pub fn find_place(&self, call_site: CallSite) -> Option<u32> {
        self.by_call_site.get(&call_site).copied()
    }

    pub fn add_place(&mut self, call_site: CallSite, place: Option<Place>) -> u32 {
        let number = self.places.iter().position(|known| *known == place).unwrap_or_else(|| {
            self.places.push(place);
            self.places.len() - 1
        }) as u32;
        self.by_call_site.insert(call_site, number);
        number
    }

    /// A library has gone, and another may take its addresses.
    pub fn forget_addresses(&mut self) {
        self.by_call_site.clear();
    }

    pub fn add(&mut self, span: Span) {
        if span.nanoseconds >= self.shortest_nanoseconds {
            self.spans.push(span);
        }
        if self.spans.len() == MAX_SPANS {
            let median = self.spans.select_nth_unstable_by_key(MAX_SPANS / 2, |span| span.nanoseconds).1;
            self.shortest_nanoseconds = median.nanoseconds + 1;
            self.spans.retain(|span| span.nanoseconds >= self.shortest_nanoseconds);
        }
    }

    pub fn events<'a>(&'a mut self, rows: &'a [Row], pid: u32) -> impl Iterator<Item = TraceEvent<'a>> {
        // A construct comes before what it holds, also if they begin together.
        self.spans.sort_unstable_by_key(|span| (span.began, Reverse(span.nanoseconds)));
        let places = &self.places;
        self.spans.iter().map(move |span| {
            let (category, name, place) = match span.kind {
                SpanKind::Construct(kind, place) => ("construct", directive(kind).into(), &places[place as usize]),
                SpanKind::Row(row) => {
                    let subject = &rows[row as usize].subject;
                    let label = subject.operation.label();
                    let name = match subject.name.as_ref().or(subject.routine.as_ref()) {
                        Some(name) if subject.operation == Operation::Kernel => name.into(),
                        Some(name) => format!("{label}: {name}").into(),
                        None => label.into(),
                    };
                    (label, name, &subject.place)
                }
            };
            let args = Details {
                name: None,
                place: place.as_ref().map(|place| place.to_string().into()),
                device: Some(span.device),
                bytes: Some(span.bytes).filter(|&bytes| bytes != 0),
            };
            let (ts, dur) = (span.began as f64 / 1e3, span.nanoseconds as f64 / 1e3);
            TraceEvent { ph: 'X', name, cat: category.into(), pid, tid: span.thread, ts, dur, args }
        })
    }
}

fn directive(kind: ConstructKind) -> &'static str {
    match kind {
        ConstructKind::Target => "target",
        ConstructKind::EnterData => "target enter data",
        ConstructKind::ExitData => "target exit data",
        ConstructKind::Update => "target update",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_longest_spans_from_start_to_end() {
        let mut timeline = Timeline::default();
        for began in 0..4 * MAX_SPANS as u64 {
            let nanoseconds = if began % 1000 == 0 { 5000 } else { began % 7 };
            timeline.add(Span { kind: SpanKind::Row(0), began, nanoseconds, bytes: 0, thread: 1, device: 0 });
            assert!(timeline.spans.len() < MAX_SPANS);
        }
        assert_eq!(timeline.spans.iter().filter(|span| span.nanoseconds == 5000).count(), 1000);
        assert!(timeline.spans.iter().all(|span| span.nanoseconds >= timeline.shortest_nanoseconds));
    }
}
