//! Findings as a compiler would print them.

use super::{
    diagnostic::{Diagnostic, Location},
    report::Report,
};
use crate::text::{Palette, counted, printable};
use omptarget_check_findings::Severity;
use omptarget_symbols::Symbols;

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

pub fn diagnostic(diagnostic: &Diagnostic, palette: Palette) -> String {
    let location = diagnostic.location.as_ref();
    let mut lines = vec![heading(location, diagnostic.severity, &diagnostic.message, palette)];
    if diagnostic.severity != Severity::Note {
        lines[0] += &format!(" [{}]", serde_json::json!(diagnostic.kind).as_str().unwrap_or_default());
    }
    lines.extend(excerpt(location));
    for note in &diagnostic.notes {
        lines.push(heading(Some(&note.location), Severity::Note, &note.message, palette));
        lines.extend(excerpt(Some(&note.location)));
    }
    lines.extend(diagnostic.fix.as_ref().map(|fix| format!("  {} {}", palette.good("fix:"), printable(fix))));
    lines.join("\n") + "\n"
}

pub fn summary(report: &Report, palette: Palette) -> String {
    let mut lines = Vec::new();
    let mut note = |location, message: &str| lines.push(heading(location, Severity::Note, message, palette));
    let findings = || report.diagnostics.iter().filter(|diagnostic| diagnostic.severity != Severity::Note);
    for repeated in findings().filter(|diagnostic| diagnostic.count > 1) {
        let subject = repeated.variable.as_ref().map_or(String::new(), |variable| format!(" about '{variable}'"));
        note(repeated.location.as_ref(), &format!("the finding{subject} occurred {} times", repeated.count));
    }
    let mut symbols = Symbols::default();
    if findings().any(|it| matches!(&it.location, Some(Location::Code { object, .. }) if !symbols.has_lines(object))) {
        note(None, "compile with -g to see the variables and the source lines");
    }
    if !report.has_used_a_device && report.diagnostics.is_empty() {
        note(None, "the program used no device, so there was nothing to check");
    }
    let totals = match (report.errors() as u64, report.warnings() as u64) {
        (0, 0) => "nothing found".into(),
        (errors, 0) => counted(errors, "error"),
        (0, warnings) => counted(warnings, "warning"),
        (errors, warnings) => format!("{} and {}", counted(errors, "error"), counted(warnings, "warning")),
    };
    lines.push(palette.strong(format_args!("{COMMAND}: {totals}")));
    lines.join("\n") + "\n"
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
        };
        let shown = r"a\u{1b}[2J\n\u{9b}b";
        let expected = format!("{shown}:7: error: {shown} [bad-free]\n    7 | \t{shown}\n  fix: {shown}\n");
        assert_eq!(diagnostic(&found, Palette::PLAIN), expected);
    }
}
