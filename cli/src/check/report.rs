//! All the findings of a run, with repeats merged across all its processes.

use super::diagnostic::{Diagnostic, Location, Resolver};
use omptarget_check_findings::{Kind, Record, Severity};
use serde_json::{Value, json};
use std::{collections::HashMap, os::unix::process::ExitStatusExt, process::ExitStatus};

#[derive(Default)]
pub struct Report {
    pub diagnostics: Vec<Diagnostic>,
    pub has_used_a_device: bool,
    indices: HashMap<(Kind, Option<Location>, Option<String>), usize>,
}

impl Report {
    /// Gives the diagnostic unless it is a repeat.
    pub fn add(&mut self, record: Record, resolver: &mut Resolver) -> Option<&Diagnostic> {
        let Record::Found { finding, count } = record else {
            self.has_used_a_device = true;
            return None;
        };
        let new = resolver.resolve(finding);
        // Notes have no variable, and differ only in their words.
        let subject = if new.severity == Severity::Note { Some(new.message.clone()) } else { new.variable.clone() };
        let end = self.diagnostics.len();
        let index = *self.indices.entry((new.kind, new.location.clone(), subject)).or_insert(end);
        if index == end {
            self.diagnostics.push(new);
        }
        self.diagnostics[index].count += count;
        self.diagnostics.get(end)
    }

    fn count(&self, severity: Severity) -> usize {
        self.diagnostics.iter().filter(|diagnostic| diagnostic.severity == severity).count()
    }

    pub fn errors(&self) -> usize {
        self.count(Severity::Error)
    }

    pub fn warnings(&self) -> usize {
        self.count(Severity::Warning)
    }

    /// `status` is the program's own.
    pub fn json(&self, status: ExitStatus) -> Value {
        json!({
            "errors": self.errors(),
            "warnings": self.warnings(),
            "used_a_device": self.has_used_a_device,
            "program": { "status": status.code(), "signal": status.signal() },
            "findings": self.diagnostics,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omptarget_check_findings::{Finding, Place};

    /// Scripts read these fields.
    #[test]
    fn repeats_fold_into_the_released_form() {
        let at = |line| Place::Source { file: "no \"such\" file.c".into(), line, column: 1 };
        let finding = Finding {
            kind: Kind::StaleData,
            place: at(9),
            variable: Some("a".into()),
            message: "it is stale".into(),
            notes: vec![(at(4), "it was mapped here".into())],
            fix: None,
        };
        let (mut report, mut resolver) = (Report::default(), Resolver::default());
        let records = [1, 2].map(|count| Record::Found { finding: finding.clone(), count });
        assert_eq!(records.map(|record| report.add(record, &mut resolver).is_some()), [true, false]);
        report.add(Record::DeviceStarted, &mut resolver);

        let location = |line| json!({ "file": "no \"such\" file.c", "line": line, "column": 1, "text": null });
        let expected = json!({
            "errors": 0, "warnings": 1, "used_a_device": true, "program": { "status": 0, "signal": null },
            "findings": [{
                "severity": "warning", "kind": "stale-data", "message": "it is stale", "variable": "a", "fix": null,
                "location": location(9), "notes": [{ "message": "it was mapped here", "location": location(4) }], "count": 3,
            }],
        });
        assert_eq!(report.json(ExitStatus::default()), expected);
    }
}
