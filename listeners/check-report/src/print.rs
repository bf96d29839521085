//! Findings as a compiler would print them.

use crate::{
    diagnostic::{Diagnostic, Location},
    report::Report,
};
use omptarget_check_findings::Severity;

const COMMAND: &str = "omptarget check";
const BOLD: &str = "1";
const RED: &str = "1;31";
const GREEN: &str = "1;32";
const MAGENTA: &str = "1;35";
const CYAN: &str = "1;36";

struct Page {
    text: String,
    colour: bool,
}

impl Page {
    /// File names and source text are the user's, and must not steer the terminal.
    fn put(&mut self, style: &str, text: &str) -> &mut Self {
        let text = text.replace(|c: char| c.is_control() && c != '\t', "?");
        self.text += &if self.colour && !style.is_empty() { format!("\x1b[{style}m{text}\x1b[0m") } else { text };
        self
    }

    fn end_line(&mut self) {
        self.text.push('\n');
    }

    fn heading(&mut self, location: Option<&Location>, severity: Severity, message: &str) -> &mut Self {
        let place = match location {
            Some(Location::Source { file, line, column: 0, .. }) => format!("{file}:{line}"),
            Some(Location::Source { file, line, column, .. }) => format!("{file}:{line}:{column}"),
            Some(Location::Code { object, address }) => format!("{}+{address:#x}", object.display()),
            None => COMMAND.into(),
        };
        let (style, label, emphasis) = match severity {
            Severity::Error => (RED, "error:", BOLD),
            Severity::Warning => (MAGENTA, "warning:", BOLD),
            Severity::Note => (CYAN, "note:", ""),
        };
        self.put(BOLD, &format!("{place}:")).put("", " ").put(style, label).put("", " ").put(emphasis, message)
    }

    fn excerpt(&mut self, location: Option<&Location>) {
        if let Some(Location::Source { line, text: Some(text), .. }) = location {
            self.put("", &format!("{line:5} | {text}")).end_line();
        }
    }
}

pub fn diagnostic(diagnostic: &Diagnostic, colour: bool) -> String {
    let mut page = Page { text: String::new(), colour };
    let location = diagnostic.location.as_ref();
    page.heading(location, diagnostic.severity, &diagnostic.message);
    if diagnostic.severity != Severity::Note {
        page.put("", &format!(" [{}]", serde_json::json!(diagnostic.kind).as_str().unwrap_or_default()));
    }
    page.end_line();
    page.excerpt(location);
    for note in &diagnostic.notes {
        page.heading(Some(&note.location), Severity::Note, &note.message).end_line();
        page.excerpt(Some(&note.location));
    }
    if let Some(fix) = &diagnostic.fix {
        page.put("", "  ").put(GREEN, "fix:").put("", " ").put("", fix).end_line();
    }
    page.text
}

pub fn summary(report: &Report, colour: bool) -> String {
    let mut page = Page { text: String::new(), colour };
    let findings = || report.diagnostics.iter().filter(|diagnostic| diagnostic.severity != Severity::Note);
    for repeated in findings().filter(|diagnostic| diagnostic.count > 1) {
        let subject = repeated.variable.as_ref().map_or(String::new(), |variable| format!(" about '{variable}'"));
        let message = format!("the finding{subject} occurred {} times", repeated.count);
        page.heading(repeated.location.as_ref(), Severity::Note, &message).end_line();
    }
    if findings().any(|diagnostic| diagnostic.location.as_ref().and_then(Location::line).is_none()) {
        page.heading(None, Severity::Note, "compile with -g to see the variables and the source lines").end_line();
    }
    if !report.has_used_a_device && report.diagnostics.is_empty() {
        page.heading(None, Severity::Note, "the program used no device, so there was nothing to check").end_line();
    }
    let totals = match (report.errors(), report.warnings()) {
        (0, 0) => "nothing found".into(),
        (errors, 0) => counted(errors, "error"),
        (0, warnings) => counted(warnings, "warning"),
        (errors, warnings) => format!("{} and {}", counted(errors, "error"), counted(warnings, "warning")),
    };
    page.put(BOLD, &format!("{COMMAND}: {totals}")).end_line();
    page.text
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
