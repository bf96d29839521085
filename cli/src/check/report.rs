//! All the findings of a run: one for each kind and directive, across all its processes.

use super::{
    coverage::Processes,
    diagnostic::{Diagnostic, Location, Resolver},
    suppressions::Suppressions,
};
use omptarget_check_findings::{Kind, Record, Severity};
use std::collections::{HashMap, HashSet};

/// What has no place is told apart by its subject alone.
type Key = (Kind, Option<Location>, Option<String>);

#[derive(Default)]
pub struct Report {
    pub findings: Vec<Diagnostic>,
    /// Each variable and caller of each finding. A suppression matches these one by one.
    pub cases: Vec<Diagnostic>,
    pub processes: Processes,
    pub suppressions: Suppressions,
    indices: HashMap<Key, usize>,
    suppressed: HashSet<Key>,
    resolver: Resolver,
}

/// A new finding, or a new variable or caller of a known one.
pub struct Addition<'a> {
    pub index: usize,
    pub finding: &'a Diagnostic,
    /// The variable's index in the finding's parts.
    pub part: usize,
    /// If not, its last caller is new.
    pub is_new_part: bool,
}

impl Addition<'_> {
    pub fn is_mistake(&self) -> bool {
        self.finding.severity != Severity::Note
    }
}

fn key_of(found: &Diagnostic) -> Key {
    let subject = match (found.severity, &found.location) {
        // Notes have no variable, and differ only in their words.
        (Severity::Note, _) => Some(found.message.clone()),
        (_, None) => found.variable.clone(),
        (_, Some(_)) => None,
    };
    (found.kind, found.location.clone(), subject)
}

impl Report {
    pub fn new(suppressions: Suppressions) -> Self {
        Self { suppressions, ..Self::default() }
    }

    /// Gives nothing for a repeat, and for what is suppressed.
    pub fn add(&mut self, record: Record) -> Option<Addition<'_>> {
        let Record::Found { finding, stack, count } = record else {
            self.processes.add(&record);
            return None;
        };
        let case = Diagnostic { count, ..self.resolver.resolve(finding, &stack) };
        if self.suppressions.matches(&case) {
            self.suppressed.insert(key_of(&case));
            return None;
        }
        let index = *self.indices.entry(key_of(&case)).or_insert(self.findings.len());
        let (part, is_new_part) = self.merge(index, &case)?;
        self.cases.push(case);
        Some(Addition { index, finding: &self.findings[index], part, is_new_part })
    }

    fn merge(&mut self, index: usize, case: &Diagnostic) -> Option<(usize, bool)> {
        let Some(finding) = self.findings.get_mut(index) else {
            self.findings.push(case.clone());
            return Some((0, true));
        };
        let Some(part) = finding.parts().position(|part| part.variable == case.variable) else {
            finding.also.push(case.clone());
            return Some((finding.also.len(), true));
        };
        let known = if part == 0 { finding } else { &mut finding.also[part - 1] };
        known.count += case.count;
        let caller = case.callers.first().filter(|caller| !known.callers.contains(caller))?;
        known.callers.push(caller.clone());
        Some((part, false))
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }

    pub fn suppressed(&self) -> usize {
        self.suppressed.len()
    }

    pub fn has_suppressed(&self, kind: Kind) -> bool {
        self.suppressed.iter().any(|key| key.0 == kind)
    }
}
