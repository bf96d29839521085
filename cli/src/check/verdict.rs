//! The outcome of a check: its JSON, and its exit status.

use super::{
    coverage::{self, Cause, Ending, Gap},
    diagnostic::{Diagnostic, from_name},
    report::Report,
};
use omptarget_check_findings::{Kind, Severity};
use serde_json::{Value, json};
use std::{os::unix::process::ExitStatusExt, process::ExitStatus, str::FromStr};

const STATUS_FOR_ERRORS: i32 = 3;
const STATUS_FOR_WARNINGS: i32 = 4;
const STATUS_FOR_GAPS: i32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailOn {
    /// And all that is graver.
    Severity(Severity),
    Kind(Kind),
    Never,
}

impl FromStr for FailOn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase();
        match from_name(word.trim_end_matches('s')) {
            Ok(severity) => Ok(Self::Severity(severity)),
            Err(_) if matches!(word.as_str(), "never" | "none") => Ok(Self::Never),
            Err(_) => from_name(text).map(Self::Kind).map_err(|error| {
                format!("it takes error, warning, note, never or a kind, and there is no such kind: {error}")
            }),
        }
    }
}

impl FailOn {
    fn covers(self, kind: Kind) -> bool {
        matches!(self, Self::Severity(least) if kind.severity() <= least) || self == Self::Kind(kind)
    }
}

pub struct Verdict<'a> {
    pub report: &'a Report,
    pub gaps: Vec<Gap>,
    /// The program's own.
    pub status: ExitStatus,
}

impl<'a> Verdict<'a> {
    pub fn new(report: &'a Report, ending: &Ending) -> Self {
        Self { report, gaps: coverage::gaps(report, ending), status: ending.status }
    }

    pub fn is_complete(&self) -> bool {
        self.gaps.iter().all(|gap| gap.cause == Cause::PartialChecks)
    }

    pub fn status(&self, fail_on: &[FailOn]) -> ExitStatus {
        let fails = |kind| fail_on.iter().any(|choice| choice.covers(kind));
        let has =
            |severity| self.report.findings.iter().any(|it: &Diagnostic| it.severity == severity && fails(it.kind));
        // What was not checked may hide any finding.
        let may_fail = fail_on.iter().any(|&choice| choice != FailOn::Never);
        let gap_fails =
            |gap: &Gap| if gap.cause == Cause::PartialChecks { fails(Kind::PartialChecks) } else { may_fail };
        let code = if has(Severity::Error) {
            STATUS_FOR_ERRORS
        } else if !self.status.success() {
            return self.status;
        } else if has(Severity::Warning) {
            STATUS_FOR_WARNINGS
        } else if self.gaps.iter().any(|gap| !gap.suppressed && gap_fails(gap)) {
            STATUS_FOR_GAPS
        } else {
            0
        };
        ExitStatus::from_raw(code << 8)
    }

    pub fn json(&self) -> Value {
        json!({
            "errors": self.report.count(Severity::Error),
            "warnings": self.report.count(Severity::Warning),
            "suppressed": self.report.suppressed(),
            "unused_suppressions": self.report.suppressions.unused(),
            "is_complete": self.is_complete(),
            "unchecked": self.gaps,
            "used_a_device": self.report.processes.has_used_a_device,
            "program": { "status": self.status.code(), "signal": self.status.signal() },
            "findings": self.report.findings,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omptarget_check_findings::{Finding, Place, Record};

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
        let mut report = Report::default();
        let records = [1, 2].map(|count| Record::Found { finding: finding.clone(), stack: Vec::new(), count });
        assert_eq!(records.map(|record| report.add(record).is_some()), [true, false]);
        report.add(Record::DeviceStarted);

        let location = |line| json!({ "file": "no \"such\" file.c", "line": line, "column": 1, "text": null });
        let expected = json!({
            "errors": 0, "warnings": 1, "used_a_device": true, "program": { "status": 0, "signal": null },
            "suppressed": 0, "unused_suppressions": [], "is_complete": true, "unchecked": [],
            "findings": [{
                "severity": "warning", "kind": "stale-data", "message": "it is stale", "variable": "a", "fix": null,
                "location": location(9), "notes": [{ "message": "it was mapped here", "location": location(4) }], "count": 3,
                "callers": [], "also": [],
            }],
        });
        assert_eq!(Verdict::new(&report, &Ending::default()).json(), expected);
    }
}
