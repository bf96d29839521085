//! A recording as trace events: constructs on the tracks of their threads, and operations on those of their devices.

use crate::{
    Details, Operation, Place, Subject, TraceEvent, kernel_name,
    recording::{Recording, Span},
};
use std::{borrow::Cow, collections::BTreeMap};

/// Linux gives no thread a number this high.
const FIRST_TRACK: u32 = 1 << 23;

/// Spans on one track must not overlap, so a device has a track for each operation that it runs at once.
#[derive(Default)]
struct Tracks {
    /// By device: each track's number, and when its last span ends.
    lanes: BTreeMap<i32, Vec<(u32, u64)>>,
    count: u32,
}

impl Tracks {
    /// Takes spans in the order in which they begin.
    fn place(&mut self, span: &Span) -> u32 {
        let lanes = self.lanes.entry(span.device).or_default();
        let lane = lanes.iter().position(|&(_, end)| end <= span.began).unwrap_or_else(|| {
            lanes.push((FIRST_TRACK + self.count, 0));
            self.count += 1;
            lanes.len() - 1
        });
        lanes[lane].1 = span.began.saturating_add(span.nanoseconds);
        lanes[lane].0
    }

    fn names(self) -> impl Iterator<Item = (u32, String)> {
        self.lanes.into_iter().flat_map(|(device, lanes)| {
            let name =
                move |lane| if lane == 1 { format!("device {device}") } else { format!("device {device} ({lane})") };
            lanes.into_iter().zip(1..).map(move |((track, _), lane)| (track, name(lane)))
        })
    }
}

fn title(subject: &Subject) -> String {
    let label = subject.operation.label();
    match subject.title() {
        Some(name) if subject.operation == Operation::Kernel => kernel_name::readable(&name),
        Some(name) => format!("{label}: {name}"),
        None => label.into(),
    }
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

impl Recording {
    pub fn events(&self) -> impl Iterator<Item = TraceEvent<'_>> {
        let process = &self.summary.processes[0];
        let (pid, rows) = (process.pid, &self.summary.rows);
        let heading = move |kind: &'static str, tid, name: String| {
            let args = Details { name: Some(name.into()), ..Details::default() };
            TraceEvent { ph: 'M', name: kind.into(), pid, tid, args, ..Default::default() }
        };
        let mut tracks = Tracks::default();
        let track = |span: &Span| if (span.row as usize) < rows.len() { tracks.place(span) } else { span.thread };
        let tids: Vec<_> = self.spans.iter().map(track).collect();
        let name = process.rank.map_or(process.program.clone(), |rank| format!("{} rank {rank}", process.program));
        let headings = tracks.names().map(move |(tid, name)| heading("thread_name", tid, name));

        let titles: Vec<_> = rows.iter().map(|row| title(&row.subject)).collect();
        let spans = self.spans.iter().zip(tids).filter_map(move |(span, tid)| {
            let text = |place: &Option<Place>| place.as_ref().map(|place| place.to_string().into());
            let mut args = Details { device: Some(span.device), ..Details::default() };
            let (category, name): (_, Cow<'_, str>) = if let Some(row) = rows.get(span.row as usize) {
                let subject = &row.subject;
                (args.place, args.thread) = (text(&subject.place), Some(span.thread));
                args.bytes = Some(span.bytes).filter(|&bytes| bytes != 0);
                args.symbol =
                    subject.name.as_deref().filter(|_| subject.operation == Operation::Kernel).map(Into::into);
                (subject.operation.label(), titles[span.row as usize].clone().into())
            } else {
                let construct = self.constructs.get(span.construct as usize)?;
                args.place = text(&construct.place);
                ("construct", construct.directive.as_str().into())
            };
            let (ts, dur) = (microseconds(span.began), microseconds(span.nanoseconds));
            Some(TraceEvent { ph: 'X', name, cat: category.into(), pid, tid, ts, dur, args })
        });
        let levels = self.levels.iter().map(move |level| {
            let (name, ts) = (format!("device {} memory", level.device).into(), microseconds(level.time));
            let args = Details { bytes: Some(level.bytes), ..Details::default() };
            TraceEvent { ph: 'C', name, cat: "memory".into(), pid, ts, args, ..Default::default() }
        });
        [heading("process_name", 0, name)].into_iter().chain(headings).chain(spans).chain(levels)
    }
}
