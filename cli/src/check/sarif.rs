//! The findings as SARIF 2.1.0, which code hosts and editors show beside the source.

use super::{
    diagnostic::{Diagnostic, Location, name_of},
    verdict::Verdict,
};
use omptarget_check_findings::Severity;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::{collections::BTreeMap, env, path::Path};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// The name of the current folder, to which paths are relative.
const ROOT: &str = "SRCROOT";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// In SARIF, braces mark a placeholder and `[text](target)` is a link.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('{', "{{").replace('}', "}}").replace("](", "] (") })
}

fn artifact(path: &Path) -> Value {
    let uri = utf8_percent_encode(&path.to_string_lossy(), ESCAPED).to_string();
    if path.is_absolute() {
        json!({ "uri": format!("file://{uri}") })
    } else {
        json!({ "uri": uri, "uriBaseId": ROOT })
    }
}

fn physical(location: &Location) -> Value {
    match location {
        Location::Source { file, line, column, .. } => {
            let region = json!({ "startLine": line, "startColumn": column.max(&1) });
            json!({ "artifactLocation": artifact(file.as_ref()), "region": region })
        }
        Location::Code { object, address } => {
            json!({ "artifactLocation": artifact(object), "address": { "absoluteAddress": address } })
        }
    }
}

fn result(finding: &Diagnostic) -> Value {
    let sentences = |part: &Diagnostic| match &part.fix {
        Some(fix) => format!("{}. Fix: {fix}", part.message),
        None => part.message.clone(),
    };
    let callers = || finding.parts().flat_map(|part| &part.callers);
    let notes = finding.parts().flat_map(|part| &part.notes).map(|note| (&note.location, note.message.as_str()));
    let mut related: Vec<_> = callers().map(|caller| (caller, "called from here")).chain(notes).collect();
    // A code host shows only what lies in the repository.
    let is_inside = |location: &&Location| location.line().is_some_and(|(file, _)| Path::new(file).is_relative());
    let primary = finding.location.iter().chain(callers()).find(is_inside).or(finding.location.as_ref());
    if primary != finding.location.as_ref() {
        related.retain(|&(location, _)| Some(location) != primary);
        related.extend(finding.location.iter().map(|location| (location, "the directive is here")));
    }
    let related = related.into_iter().enumerate().map(
        |(id, (location, text))| json!({ "id": id, "physicalLocation": physical(location), "message": message(text) }),
    );
    json!({
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": message(&finding.parts().map(sentences).collect::<Vec<_>>().join("\n")),
        "locations": Vec::from_iter(primary.map(|location| json!({ "physicalLocation": physical(location) }))),
        "relatedLocations": Vec::from_iter(related),
        "occurrenceCount": finding.parts().map(|part| part.count).sum::<u64>(),
    })
}

pub fn log(verdict: &Verdict<'_>) -> Value {
    // A code host refuses a result without a place, so notes about the whole run are the invocation's.
    let is_result = |finding: &&Diagnostic| finding.location.is_some() || finding.severity != Severity::Note;
    let (results, notes): (Vec<_>, Vec<_>) = verdict.report.findings.iter().partition(is_result);
    let kinds: BTreeMap<_, _> = results.iter().map(|finding| (name_of(finding.kind), finding.severity)).collect();
    let rules = kinds.iter().map(|(id, level)| json!({ "id": id, "defaultConfiguration": { "level": level } }));
    let gaps = verdict.gaps.iter().map(|gap| ("warning", &gap.message));
    let notifications = gaps.chain(notes.iter().map(|note| ("note", &note.message)));
    let notifications = notifications.map(|(level, text)| json!({ "level": level, "message": message(text) }));
    let root = env::current_dir().unwrap_or_else(|_| "/".into()).join("");
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "omptarget check", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules),
            } },
            "originalUriBaseIds": { ROOT: artifact(&root) },
            "invocations": [{
                "executionSuccessful": verdict.is_complete(),
                "toolExecutionNotifications": Vec::from_iter(notifications),
            }],
            "results": Vec::from_iter(results.into_iter().map(result)),
        }],
    })
}
