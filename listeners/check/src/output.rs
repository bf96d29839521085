//! Writes findings for the command. A repeat is only counted, so a loop of mistakes takes no more memory or disk.

use crate::{callers::Stack, channel::Channel, issue};
use omptarget_check_findings::{Finding, Instruction, Record};
use rustc_hash::FxHashMap;
use std::mem;

/// The command may suppress a finding for one caller, and show it for another.
type Key = (issue::Key, Stack);

struct Counted {
    finding: Finding,
    stack: Vec<Instruction>,
    total: u64,
    unwritten: u64,
}

impl Counted {
    fn write(&mut self, channel: &Channel) {
        let (finding, stack) = (self.finding.clone(), self.stack.clone());
        channel.send(&Record::Found { finding, stack, count: mem::take(&mut self.unwritten) });
    }
}

#[derive(Default)]
pub struct Output(FxHashMap<Key, Counted>);

impl Output {
    /// Counts a finding if it is known, and tells whether it was.
    pub fn repeat(&mut self, channel: &Channel, key: &Key) -> bool {
        let Some(counted) = self.0.get_mut(key) else { return false };
        counted.total += 1;
        counted.unwritten += 1;
        // The program may never reach its end.
        if counted.total.is_power_of_two() {
            counted.write(channel);
        }
        true
    }

    pub fn add(&mut self, channel: &Channel, key: Key, finding: Finding, stack: Vec<Instruction>) {
        self.0.entry(key).or_insert(Counted { finding, stack, total: 0, unwritten: 0 });
        self.repeat(channel, &key);
    }

    pub fn flush(&mut self, channel: &Channel) {
        self.0.values_mut().filter(|counted| counted.unwritten > 0).for_each(|counted| counted.write(channel));
    }

    /// A library has gone, and another may take the addresses in its keys. The command merges findings that recur.
    pub fn forget_addresses(&mut self, channel: &Channel) {
        self.flush(channel);
        self.0.clear();
    }
}
