//! Puts waste into words. A fix is either an edit that the profile shows to be safe, or states its condition.

use super::report::place_text;
use crate::text::{self, counted};
use omptarget_profile_file::{Cost, Operation, Remedy, Row, Subject, WasteKind};
use std::collections::BTreeSet;

pub fn problem(kind: WasteKind, subject: &Subject, cost: Cost) -> String {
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

fn keep_mapped(name: &str, sends: bool, updates: &BTreeSet<Subject>) -> String {
    let region = match sends {
        true => {
            format!("give it its first value before the loop, and put 'target data map(to: {name})' round the loop")
        }
        false => format!("put 'target data map(alloc: {name})' round the loop"),
    };
    let update = |update: &Subject| {
        let (name, place) = (update.name.as_deref().unwrap_or_default(), place_text(&update.place));
        match update.operation {
            Operation::ToDevice => format!("'target update to({name})' before the construct at {place}"),
            _ => format!("'target update from({name})' after the construct at {place}"),
        }
    };
    match updates.iter().map(update).collect::<Vec<_>>() {
        updates if updates.is_empty() => region,
        updates => format!("{region}, with {}", updates.join(" and ")),
    }
}

fn for_routine(kind: WasteKind) -> &'static str {
    match kind {
        WasteKind::SentAgain | WasteKind::SentBack => {
            "keep the block, and copy to it only if the host's data or the block has changed since the last copy"
        }
        WasteKind::ReturnedUnchanged => "copy it only if the block or the host's data has changed since the last copy",
        WasteKind::RepeatedAllocation => "keep the block instead of freeing it, and use it again",
        WasteKind::UnusedTransfer | WasteKind::UnusedAllocation => {
            "leave out the call wherever neither a kernel nor a library uses its result"
        }
    }
}

pub fn fix(kind: WasteKind, row: &Row) -> String {
    if row.subject.routine.is_some() {
        return for_routine(kind).into();
    }
    // A row of several unnamed variables, or of a run's different phases, may be waste only in part.
    let name = row.subject.name.as_deref();
    let is_always = name.is_some() && row.waste[&kind].count == row.cost.count;
    let is_update = row.remedy == Some(Remedy::SkipUpdate);
    let text = match (kind, &row.remedy) {
        (WasteKind::SentAgain | WasteKind::SentBack | WasteKind::RepeatedAllocation, remedy) => match remedy {
            Some(Remedy::KeepMapped { sends, updates }) => {
                return keep_mapped(name.unwrap_or_default(), *sends, updates);
            }
            Some(_) => "send it only if the host or a kernel has changed it since the last copy",
            None => {
                "keep it mapped round the loop, and add a 'target update' wherever one side needs what the other has \
                 written; the profile cannot tell those places"
            }
        },
        (WasteKind::ReturnedUnchanged, _) if !is_always => {
            "copy it back only if a kernel or the host has changed it since the last copy"
        }
        (WasteKind::ReturnedUnchanged, _) if is_update => {
            "unless a kernel may write it with other input, remove it from this update"
        }
        (WasteKind::ReturnedUnchanged, _) => {
            "unless a kernel may write it with other input, use 'to' for 'tofrom' here, or 'release' for 'from' on exit"
        }
        (WasteKind::UnusedTransfer, _) if !is_always => "send it only if a kernel will read it before it is sent again",
        (WasteKind::UnusedTransfer, _) if is_update => {
            "unless a kernel may read it with other input, remove it from this update"
        }
        (WasteKind::UnusedTransfer, _) => {
            "unless a kernel may read it with other input, use 'alloc' for 'to' here, or 'from' for 'tofrom'"
        }
        (WasteKind::UnusedAllocation, _) if !is_always => "map it only if a kernel will use it",
        (WasteKind::UnusedAllocation, _) => "unless a kernel may use it with other input, remove it from this clause",
    };
    text.into()
}
