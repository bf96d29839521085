//! All the findings of a run, with repeats folded, also across its processes.

use crate::diagnostic::{Diagnostic, Location, Resolver};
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
    /// Gives the diagnostic if it is no repeat.
    pub fn add(&mut self, record: Record, resolver: &mut Resolver) -> Option<&Diagnostic> {
        let Record::Found { finding, count } = record else {
            self.has_used_a_device = true;
            return None;
        };
        let new = resolver.resolve(finding);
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
