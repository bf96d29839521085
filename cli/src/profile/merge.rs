//! Merges the profiles of several processes.

use anyhow::{Context, Result};
use omptarget_profile_file::{
    Cost, Operation, Place, Profile, Remedy, Row, Streamed, Subject, Summary, TraceEvent, Waits, journal,
    recording::Recording,
};
use omptarget_symbols::Symbols;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io::{BufReader, Write},
    mem,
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
    /// Why some files are not in it.
    pub failures: Vec<anyhow::Error>,
    /// The totals of each process, in the summary's order, where its file tells them.
    pub shares: Vec<Option<BTreeMap<Operation, Cost>>>,
    parts: Vec<Part>,
    spare_pids_used: u32,
    /// The source lines of calls, by the text that the timeline has for them.
    lines: HashMap<String, Place>,
    symbols: Symbols,
}

fn is_journal(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == journal::EXTENSION)
}

fn read_journal(path: &Path) -> Result<Recording> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Recording::from_journal(&bytes).with_context(|| format!("{} is not a whole journal", path.display()))
}

fn read<Events: DeserializeOwned>(path: &Path) -> Result<Profile<Events>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let context = || format!("{} is not a whole profile (to run a program, put -- before it)", path.display());
    serde_json::from_reader(BufReader::new(file)).with_context(context)
}

/// Also gives the file that it came from: a process that has not finished its profile has left a journal.
fn read_summary(path: &Path) -> Result<(PathBuf, Summary)> {
    if is_journal(path) {
        return Ok((path.into(), read_journal(path)?.summary));
    }
    let summary = read::<IgnoredAny>(path).map(|profile| profile.summary);
    let is_placeholder = |it: &Summary| it.rows.is_empty() && it.processes.iter().any(|process| process.is_cut_short);
    let journal = summary.as_ref().map_or(true, is_placeholder).then(|| journal::find_for(path)).flatten();
    journal.map_or_else(|| Ok((path.into(), summary?)), |journal| read_summary(&journal))
}

fn read_events(path: &Path) -> Result<Vec<TraceEvent<'static>>> {
    if is_journal(path) {
        return Ok(read_journal(path)?.events().map(TraceEvent::into_owned).collect());
    }
    Ok(read(path)?.events)
}

impl Merged {
    /// One file that cannot be read does not cost the others' report.
    pub fn read(files: &[PathBuf]) -> Self {
        let (mut merged, mut summaries, mut journals) = (Self::default(), Vec::new(), HashSet::new());
        for found in files.iter().map(|path| read_summary(path)) {
            match found {
                // A pattern such as `run.*` names both a profile and its journal.
                Ok((path, _)) if is_journal(&path) && !journals.insert(path.canonicalize().ok()) => {}
                Ok(found) => summaries.push(found),
                Err(error) => merged.failures.push(error),
            }
        }
        summaries.sort_by_key(|(_, summary)| summary.processes.first().map(|it| (it.rank, it.began_microseconds)));
        let (mut rows, mut waits) = (BTreeMap::<Subject, Row>::new(), BTreeMap::<_, u64>::new());
        let mut taken_pids = HashSet::new();
        for (path, mut summary) in summaries {
            merged.find_lines(&mut summary);
            merged.add_processes(&path, &summary, &mut taken_pids);
            for row in summary.rows {
                match rows.get_mut(&row.subject) {
                    Some(total) => total.absorb(row),
                    None => _ = rows.insert(row.subject.clone(), row),
                }
            }
            for Waits { subject, count } in summary.waits {
                waits.entry(subject).and_modify(|total| *total = total.saturating_add(count)).or_insert(count);
            }
        }
        merged.summary.rows = rows.into_values().collect();
        merged.summary.waits = waits.into_iter().map(|(subject, count)| Waits { subject, count }).collect();
        merged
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
            // The first release kept no totals, but one process's are its rows.
            let mut totals = process.totals.clone();
            if totals.is_empty() && summary.processes.len() == 1 {
                totals = Row::totals(&summary.rows);
            }
            self.shares.push(Some(totals).filter(|it| !it.is_empty() || summary.processes.len() == 1));
            self.summary.processes.push(process);
        }
        self.parts.push(part);
    }

    fn find_lines(&mut self, summary: &mut Summary) {
        for row in &mut summary.rows {
            self.find_line(&mut row.subject.place, row.subject.routine.is_some());
            if let Some(Remedy::KeepMapped { updates, .. }) = &mut row.remedy {
                let with_line = |mut update: Subject| {
                    self.find_line(&mut update.place, false);
                    update
                };
                *updates = mem::take(updates).into_iter().map(with_line).collect();
            }
        }
        for Waits { subject, .. } in &mut summary.waits {
            self.find_line(&mut subject.place, subject.routine.is_some());
        }
        for peak in summary.processes.iter_mut().flat_map(|process| &mut process.peak_memory) {
            let line = peak.place.as_ref().and_then(|place| self.lines.get(&place.to_string()));
            peak.place = line.cloned().or(peak.place.take());
        }
    }

    fn find_line(&mut self, place: &mut Option<Place>, is_routine: bool) {
        let Some(call @ Place::Code { object, address }) = &*place else { return };
        let found = match is_routine {
            true => self.symbols.lines(object.as_ref(), None, *address).into_iter().next(),
            false => self.symbols.directive(object.as_ref(), *address),
        };
        if let Some(found) = found {
            let source = Place::Source { file: found.file, line: found.line, function: found.function };
            self.lines.insert(call.to_string(), source.clone());
            *place = Some(source);
        }
    }

    /// Holds one file's events at a time.
    pub fn write_timeline(&self, writer: &mut dyn Write) -> Result<()> {
        let earliest = self.parts.iter().map(|part| part.began_microseconds).min().unwrap_or(0);
        let mut failure = Ok(());
        let events = self.parts.iter().flat_map(|part| {
            let events = read_events(&part.path).map_err(|error| failure = Err(error));
            events.into_iter().flatten().map(move |mut event| {
                event.ts += (part.began_microseconds - earliest) as f64;
                event.pid = part.pids.get(&event.pid).copied().unwrap_or(event.pid);
                if let Some(line) = event.args.place.as_ref().and_then(|place| self.lines.get(place.as_ref())) {
                    event.args.place = Some(line.to_string().into());
                }
                event
            })
        });
        serde_json::to_writer(writer, &Profile { summary: self.summary.clone(), events: Streamed::new(events) })?;
        failure
    }
}
