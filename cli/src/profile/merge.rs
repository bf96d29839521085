//! Merges the profiles of several processes.

use anyhow::{Context, Result};
use omptarget_profile_file::{Place, Profile, Row, Streamed, Subject, Summary, TraceEvent};
use omptarget_symbols::Symbols;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    io::{BufReader, Write},
    path::{Path, PathBuf},
};

/// Linux gives no process a pid this high.
const FIRST_SPARE_PID: u32 = 1 << 22;

struct Part {
    path: PathBuf,
    began_microseconds: u64,
    /// Processes on two nodes may have the same pid, so each gets a unique number.
    pids: HashMap<u32, u32>,
}

#[derive(Default)]
pub struct Merged {
    pub summary: Summary,
    parts: Vec<Part>,
    spare_pids_used: u32,
    /// The source lines of calls, by the text that the timeline has for them.
    lines: HashMap<String, String>,
}

fn read<Events: DeserializeOwned>(path: &Path) -> Result<Profile<Events>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let context = || format!("{} is not a whole profile (to run a program, put -- before it)", path.display());
    serde_json::from_reader(BufReader::new(file)).with_context(context)
}

impl Merged {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut summaries: Vec<_> =
            files.iter().map(|path| Ok((path, read::<IgnoredAny>(path)?.summary))).collect::<Result<_>>()?;
        summaries.sort_by_key(|(_, summary)| summary.processes.first().map(|it| (it.rank, it.began_microseconds)));
        let mut merged = Self::default();
        let mut rows = BTreeMap::<Subject, Row>::new();
        let (mut symbols, mut taken_pids) = (Symbols::default(), HashSet::new());
        for (path, summary) in summaries {
            merged.add_processes(path, &summary, &mut taken_pids);
            for mut row in summary.rows {
                merged.find_line(&mut row.subject, &mut symbols);
                let empty = || Row { subject: row.subject.clone(), cost: Default::default(), waste: BTreeMap::new() };
                let total = rows.entry(row.subject.clone()).or_insert_with(empty);
                total.cost += row.cost;
                row.waste.into_iter().for_each(|(kind, cost)| *total.waste.entry(kind).or_default() += cost);
            }
        }
        merged.summary.rows = rows.into_values().collect();
        Ok(merged)
    }

    fn add_processes(&mut self, path: &Path, summary: &Summary, taken_pids: &mut HashSet<u32>) {
        let began = summary.processes.iter().map(|process| process.began_microseconds).min();
        let mut part = Part { path: path.into(), began_microseconds: began.unwrap_or(u64::MAX), pids: HashMap::new() };
        for mut process in summary.processes.iter().cloned() {
            let own = process.pid;
            while !taken_pids.insert(process.pid) {
                process.pid = FIRST_SPARE_PID + self.spare_pids_used;
                self.spare_pids_used += 1;
            }
            part.pids.insert(own, process.pid);
            self.summary.processes.push(process);
        }
        self.parts.push(part);
    }

    fn find_line(&mut self, subject: &mut Subject, symbols: &mut Symbols) {
        let Some(call @ Place::Code { object, address }) = &subject.place else { return };
        let found = match subject.routine {
            Some(_) => symbols.lines(object.as_ref(), None, *address).into_iter().next(),
            None => symbols.directive(object.as_ref(), *address),
        };
        if let Some(found) = found {
            let source = Place::Source { file: found.file, line: found.line, function: found.function };
            self.lines.insert(call.to_string(), source.to_string());
            subject.place = Some(source);
        }
    }

    /// Holds one file's events at a time.
    pub fn write_timeline(&self, writer: &mut dyn Write) -> Result<()> {
        let earliest = self.parts.iter().map(|part| part.began_microseconds).min().unwrap_or(0);
        let mut failure = Ok(());
        let events = self.parts.iter().flat_map(|part| {
            let profile = read::<Vec<TraceEvent<'static>>>(&part.path).map_err(|error| failure = Err(error));
            profile.into_iter().flat_map(|profile| profile.events).map(move |mut event| {
                event.ts += (part.began_microseconds - earliest) as f64;
                event.pid = part.pids.get(&event.pid).copied().unwrap_or(event.pid);
                if let Some(line) = event.args.place.as_ref().and_then(|place| self.lines.get(place.as_ref())) {
                    event.args.place = Some(line.clone().into());
                }
                event
            })
        });
        serde_json::to_writer(writer, &Profile { summary: self.summary.clone(), events: Streamed::new(events) })?;
        failure
    }
}
