//! Writes findings for the command. A repeat is only counted, so a loop of mistakes takes no more memory or disk.

use crate::issue::Key;
use omptarget_check_findings::{Finding, Record};
use omptarget_sdk::support::message;
use rustc_hash::FxHashMap;
use std::{fs::File, io::Write, mem, path::Path};

struct Counted {
    finding: Finding,
    total: u64,
    unwritten: u64,
}

impl Counted {
    fn write(&mut self, path: &Path) {
        append(path, &Record::Found { finding: self.finding.clone(), count: mem::take(&mut self.unwritten) });
    }
}

#[derive(Default)]
pub struct Output(FxHashMap<Key, Counted>);

impl Output {
    /// Counts a finding if it is known, and tells whether it was.
    pub fn repeat(&mut self, path: &Path, key: &Key) -> bool {
        let Some(counted) = self.0.get_mut(key) else { return false };
        counted.total += 1;
        counted.unwritten += 1;
        // The program may never reach its end.
        if counted.total.is_power_of_two() {
            counted.write(path);
        }
        true
    }

    pub fn add(&mut self, path: &Path, key: Key, finding: Finding) {
        self.0.entry(key).or_insert(Counted { finding, total: 0, unwritten: 0 });
        self.repeat(path, &key);
    }

    pub fn flush(&mut self, path: &Path) {
        self.0.values_mut().filter(|counted| counted.unwritten > 0).for_each(|counted| counted.write(path));
    }

    /// A library has gone, and another may take the addresses in its keys. The command merges findings that recur.
    pub fn forget_addresses(&mut self, path: &Path) {
        self.flush(path);
        self.0.clear();
    }
}

/// One write, so that processes do not mix their lines. The file is not kept open, as programs close descriptors.
pub fn append(path: &Path, record: &Record) {
    let write = || {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        File::options().append(true).open(path)?.write_all(&line)
    };
    if let Err(error) = write() {
        let lost = if let Record::Found { finding, .. } = record { &finding.message } else { "findings will be lost" };
        message::warning(format_args!("the checker cannot write to {} ({error}): {lost}", path.display()));
    }
}
