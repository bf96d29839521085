//! Findings as a compiler would print them.

use super::{
    diagnostic::{Diagnostic, Location, Note, name_of},
    report::Addition,
    verdict::Verdict,
};
use crate::text::{Palette, counted, printable};
use omptarget_check_findings::Severity;
use omptarget_symbols::Symbols;

/// A warning's further variables are only named, in the summary.
const MOST_EXPLAINED: usize = 3;
/// The JSON has them all.
const MOST_CALLERS: usize = 5;
const COMMAND: &str = "omptarget check";

fn heading(location: Option<&Location>, severity: Severity, message: &str, palette: Palette) -> String {
    let place = match location {
        Some(Location::Source { file, line, column: 0, .. }) => format!("{file}:{line}:"),
        Some(Location::Source { file, line, column, .. }) => format!("{file}:{line}:{column}:"),
        Some(Location::Code { object, address }) => format!("{}+{address:#x}:", object.display()),
        None => format!("{COMMAND}:"),
    };
    let (place, message) = (palette.strong(printable(&place)), printable(message));
    match severity {
        Severity::Error => format!("{place} {} {}", palette.error("error:"), palette.strong(message)),
        Severity::Warning => format!("{place} {} {}", palette.bad("warning:"), palette.strong(message)),
        Severity::Note => format!("{place} {} {message}", palette.aside("note:")),
    }
}

fn excerpt(location: Option<&Location>) -> Option<String> {
    let Some(Location::Source { line, text: Some(text), .. }) = location else { return None };
    let between_tabs: Vec<_> = text.split('\t').map(printable).collect();
    Some(format!("{line:5} | {}", between_tabs.join("\t")))
}

fn note(location: &Location, message: &str, palette: Palette) -> Vec<String> {
    [heading(Some(location), Severity::Note, message, palette)].into_iter().chain(excerpt(Some(location))).collect()
}

/// The callers, notes and fix, without the places that `known` has shown.
fn details(part: &Diagnostic, known: Option<&Diagnostic>, palette: Palette) -> Vec<String> {
    let is_new_caller = |caller: &&Location| known.is_none_or(|known| !known.callers.contains(caller));
    let is_new_note =
        |new: &&Note| known.is_none_or(|known| known.notes.iter().all(|old| old.location != new.location));
    let callers = part.callers.iter().filter(is_new_caller).flat_map(|at| note(at, "called from here", palette));
    let notes = part.notes.iter().filter(is_new_note).flat_map(|it| note(&it.location, &it.message, palette));
    let fix = part.fix.as_ref().map(|fix| format!("  {} {}", palette.good("fix:"), printable(fix)));
    callers.chain(notes).chain(fix).collect()
}

fn diagnostic(diagnostic: &Diagnostic, palette: Palette) -> String {
    let location = diagnostic.location.as_ref();
    let mut lines = vec![heading(location, diagnostic.severity, &diagnostic.message, palette)];
    if diagnostic.severity != Severity::Note {
        lines[0] += &format!(" [{}]", name_of(diagnostic.kind));
    }
    lines.extend(excerpt(location));
    lines.extend(details(diagnostic, None, palette));
    lines.join("\n") + "\n"
}

fn explained_parts(finding: &Diagnostic) -> usize {
    if finding.severity == Severity::Error { usize::MAX } else { MOST_EXPLAINED }
}

pub struct Printer {
    palette: Palette,
    /// The index of the finding that the last lines were about.
    last: Option<usize>,
}

impl Printer {
    pub fn new(palette: Palette) -> Self {
        Self { palette, last: None }
    }

    pub fn addition(&mut self, &Addition { index, finding, part, is_new_part }: &Addition<'_>) -> String {
        let (palette, Some(added)) = (self.palette, finding.parts().nth(part)) else { return String::new() };
        if part >= explained_parts(finding) || added.callers.len() > MOST_CALLERS {
            return String::new();
        }
        let is_adjacent = self.last.replace(index) == Some(index);
        let mut lines = match added.callers.last() {
            Some(caller) if !is_new_part && is_adjacent => note(caller, "and called from here", palette),
            Some(caller) if !is_new_part => {
                note(caller, &format!("also for the call here: {}", added.message), palette)
            }
            _ if part == 0 => return diagnostic(finding, palette),
            _ if is_adjacent => vec![format!("  {} {}", palette.aside("also:"), printable(&added.message))],
            _ => vec![heading(added.location.as_ref(), Severity::Note, &format!("also: {}", added.message), palette)],
        };
        if is_new_part {
            lines.extend(details(added, Some(finding), palette));
        }
        lines.join("\n") + "\n"
    }
}

pub fn summary(verdict: &Verdict<'_>, palette: Palette) -> String {
    let (report, mut lines) = (verdict.report, Vec::new());
    let mut note = |location, message: &str| lines.push(heading(location, Severity::Note, message, palette));
    let findings = || report.findings.iter().filter(|finding| finding.severity != Severity::Note);
    for finding in findings() {
        let (location, explained) = (finding.location.as_ref(), explained_parts(finding));
        for repeated in finding.parts().take(explained).filter(|part| part.count > 1) {
            let subject = repeated.variable.as_ref().map_or(String::new(), |variable| format!(" about '{variable}'"));
            note(location, &format!("the finding{subject} occurred {} times", repeated.count));
        }
        let name = |part: &Diagnostic| part.variable.as_ref().map_or("unnamed data".into(), |name| format!("'{name}'"));
        let others: Vec<_> = finding.parts().skip(explained).map(name).collect();
        if !others.is_empty() {
            note(location, &format!("{} also holds for {}", name_of(finding.kind), others.join(", ")));
        }
    }
    let mut symbols = Symbols::default();
    if findings().any(|it| matches!(&it.location, Some(Location::Code { object, .. }) if !symbols.has_lines(object))) {
        note(None, "compile with -g to see the variables and the source lines");
    }
    let unused = report.suppressions.unused();
    if !unused.is_empty() {
        let more = if unused.len() > MOST_EXPLAINED { " and others" } else { "" };
        let first = unused[..unused.len().min(MOST_EXPLAINED)].join(", ");
        note(None, &format!("{} matched nothing: {first}{more}", counted(unused.len() as u64, "suppression")));
    }
    lines.push(palette.strong(format_args!("{COMMAND}: {}", last_line(verdict))));
    lines.join("\n") + "\n"
}

fn last_line(verdict: &Verdict<'_>) -> String {
    let count = |severity| verdict.report.count(severity) as u64;
    let mut line = match (count(Severity::Error), count(Severity::Warning)) {
        (0, 0) if !verdict.is_complete() => "no finding so far".into(),
        (0, 0) if !verdict.report.processes.has_offload_code => {
            "nothing to check: the program has no offload code".into()
        }
        (0, 0) => "nothing found".into(),
        (errors, 0) => counted(errors, "error"),
        (0, warnings) => counted(warnings, "warning"),
        (errors, warnings) => format!("{} and {}", counted(errors, "error"), counted(warnings, "warning")),
    };
    if verdict.report.suppressed() > 0 {
        line += &format!(" ({} suppressed)", verdict.report.suppressed());
    }
    if !verdict.gaps.is_empty() {
        let gaps: Vec<_> = verdict.gaps.iter().map(|gap| gap.message.as_str()).collect();
        line += &format!("; {}: {}", if verdict.is_complete() { "partial" } else { "incomplete" }, gaps.join("; "));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use omptarget_check_findings::Kind;

    #[test]
    fn no_text_of_the_users_steers_the_terminal() {
        let text = || String::from("a\x1b[2J\n\u{9b}b");
        let location = Location::Source { file: text(), line: 7, column: 0, text: Some(format!("\t{}", text())) };
        let found = Diagnostic {
            severity: Severity::Error,
            kind: Kind::BadFree,
            message: text(),
            variable: None,
            location: Some(location),
            notes: Vec::new(),
            fix: Some(text()),
            count: 1,
            callers: Vec::new(),
            also: Vec::new(),
        };
        let shown = r"a\u{1b}[2J\n\u{9b}b";
        let expected = format!("{shown}:7: error: {shown} [bad-free]\n    7 | \t{shown}\n  fix: {shown}\n");
        assert_eq!(diagnostic(&found, Palette::PLAIN), expected);
    }
}
