//! Files that list the findings to leave out, one rule a line: `stale-data variable=u at=solver.c:42`.

use super::diagnostic::{Diagnostic, Location, from_name, name_of};
use crate::{output::Output, text::printable};
use anyhow::{Context, Result, bail, ensure};
use omptarget_check_findings::Kind;
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};
use wildmatch::WildMatch;

const HEADING: &str = "# For omptarget check --suppress. A rule is: KIND [variable=NAME] [at=PLACE] [caller=PLACE]\n";

/// Spaces and letter case never matter.
fn folded(text: &str) -> String {
    text.split_whitespace().collect::<String>().to_lowercase()
}

enum Line {
    Any,
    Number(u32),
    /// Unlike a number, it still matches when lines are added above.
    Text(WildMatch),
}

struct PlacePattern {
    /// It matches the end of a path, from a slash on.
    file: WildMatch,
    line: Line,
}

impl PlacePattern {
    fn new(place: &str) -> Self {
        let place = folded(place);
        let (file, line) = place.split_once(':').unwrap_or((&place, ""));
        // A place that is copied from a report has a column too.
        let number = line.split(':').next().and_then(|number| number.parse().ok());
        let text = || if line.is_empty() { Line::Any } else { Line::Text(WildMatch::new(line)) };
        let files_below = if file.ends_with('/') { "*" } else { "" };
        let file = WildMatch::new(&format!("*/{}{files_below}", file.trim_start_matches("./").trim_start_matches('/')));
        Self { file, line: number.map_or_else(text, Line::Number) }
    }

    fn matches(&self, location: &Location) -> bool {
        let (file, number, text) = match location {
            Location::Source { file, line, text, .. } => (file.into(), Some(*line), text.as_deref()),
            Location::Code { object, .. } => (object.to_string_lossy(), None, None),
        };
        let whole = std::path::absolute(&*file).map_or(file.to_string(), |path| path.display().to_string());
        self.file.matches(&folded(&whole))
            && match &self.line {
                Line::Any => true,
                Line::Number(wanted) => number == Some(*wanted),
                Line::Text(wanted) => text.is_some_and(|text| wanted.matches(&folded(text))),
            }
    }
}

#[derive(Default)]
struct Rule {
    kind: Option<Kind>,
    variable: Option<WildMatch>,
    at: Option<PlacePattern>,
    caller: Option<PlacePattern>,
}

/// A line's words, with `key = value` joined into one.
fn fields(line: &str) -> Result<Vec<String>> {
    let words = shlex::split(&line.replace(char::is_whitespace, " ")).context("a quote is not closed")?;
    let mut fields = Vec::<String>::new();
    for word in words {
        match fields.last_mut() {
            Some(last) if last.find('=') == last.len().checked_sub(1) || word.starts_with('=') => *last += &word,
            _ => fields.push(word),
        }
    }
    Ok(fields)
}

impl Rule {
    /// `None` for a blank line or a comment.
    fn parse(line: &str) -> Result<Option<Self>> {
        let (mut rule, mut keys) = (Self::default(), Vec::new());
        for field in fields(line)? {
            let (key, value) = field.split_once('=').unwrap_or(("kind", &field));
            let key = key.to_lowercase();
            ensure!(!value.is_empty(), "'{key}' has no value");
            ensure!(!keys.contains(&key), "'{field}' is a second {key}: quote a value that has spaces");
            match key.as_str() {
                "kind" if value == "*" => {}
                "kind" => rule.kind = Some(from_name(value).context("there is no such kind")?),
                "variable" => rule.variable = Some(WildMatch::new(&folded(value))),
                "at" => rule.at = Some(PlacePattern::new(value)),
                "caller" => rule.caller = Some(PlacePattern::new(value)),
                _ => bail!("'{key}' is none of kind, variable, at and caller"),
            }
            keys.push(key);
        }
        Ok((!keys.is_empty()).then_some(rule))
    }

    fn matches(&self, case: &Diagnostic) -> bool {
        let is_variable = |wanted: &WildMatch| {
            let name = folded(case.variable.as_deref().unwrap_or_default());
            // `a` also stands for its sections, such as `a[0:n]` and `a(1:n)`.
            wanted.matches(&name) || name.match_indices(['[', '(']).any(|(end, _)| wanted.matches(&name[..end]))
        };
        self.kind.is_none_or(|kind| kind == case.kind)
            && self.variable.as_ref().is_none_or(is_variable)
            && self.at.as_ref().is_none_or(|at| case.location.iter().any(|location| at.matches(location)))
            && self.caller.as_ref().is_none_or(|at| case.callers.iter().any(|caller| at.matches(caller)))
    }
}

struct Entry {
    rule: Rule,
    /// As `file:line`.
    origin: String,
    is_used: bool,
}

#[derive(Default)]
pub struct Suppressions(Vec<Entry>);

fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

impl Suppressions {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut suppressions = Self::default();
        paths.iter().try_for_each(|path| suppressions.add(path, &read_text(path)?))?;
        Ok(suppressions)
    }

    fn add(&mut self, path: &Path, text: &str) -> Result<()> {
        for (number, line) in (1..).zip(text.lines()) {
            let origin = format!("{}:{number}", path.display());
            let rule = Rule::parse(line).with_context(|| format!("{origin}: bad suppression \"{}\"", line.trim()))?;
            self.0.extend(rule.map(|rule| Entry { rule, origin, is_used: false }));
        }
        Ok(())
    }

    pub fn matches(&mut self, case: &Diagnostic) -> bool {
        let matching = self.0.iter_mut().filter(|entry| entry.rule.matches(case));
        matching.map(|entry| entry.is_used = true).count() > 0
    }

    pub fn unused(&self) -> Vec<&str> {
        self.0.iter().filter(|entry| !entry.is_used).map(|entry| entry.origin.as_str()).collect()
    }
}

/// A file to which a run adds its findings. What it already holds stays.
pub struct Baseline {
    text: String,
    known: Suppressions,
    output: Output,
}

/// A character that a rule cannot hold becomes a wildcard.
fn field(key: &str, value: &str) -> String {
    let value = value.split_whitespace().collect::<Vec<_>>().join(" ").replace(char::is_control, "?");
    format!(" {key}={}", shlex::try_quote(&value).unwrap_or_default())
}

/// A file outside the current folder may lie elsewhere on another machine, so only its last two names are kept.
fn pattern_for(location: &Location) -> String {
    let tail = |path: &Path, kept: usize| {
        let skipped = if path.is_absolute() { path.iter().count().saturating_sub(kept) } else { 0 };
        path.iter().skip(skipped).collect::<PathBuf>().display().to_string().replace(':', "?")
    };
    match location {
        Location::Source { file, line, text, .. } => {
            let is_usable = |text: &&str| !text.is_empty() && !text.starts_with(|c: char| c.is_ascii_digit());
            let text = text.as_deref().map(str::trim).filter(is_usable);
            format!("{}:{}", tail(file.as_ref(), 2), text.map_or(line.to_string(), Into::into))
        }
        Location::Code { object, .. } => tail(object, 1),
    }
}

fn rule_for(case: &Diagnostic) -> String {
    let variable = case.variable.iter().map(|name| field("variable", name));
    let at = case.location.iter().map(|location| field("at", &pattern_for(location)));
    let caller = case.callers.iter().map(|location| field("caller", &pattern_for(location)));
    [name_of(case.kind)].into_iter().chain(variable).chain(at).chain(caller).collect()
}

impl Baseline {
    pub fn open(path: PathBuf) -> Result<Self> {
        let text = if path.is_file() { read_text(&path)? } else { String::new() };
        let mut known = Suppressions::default();
        known.add(&path, &text)?;
        let text = if text.is_empty() { HEADING.into() } else { format!("{}\n", text.trim_end()) };
        Ok(Self { text, known, output: Output::open(&path)? })
    }

    pub fn add(mut self, cases: &[Diagnostic]) -> Result<()> {
        for case in cases.iter().filter(|case| case.kind != Kind::PartialChecks) {
            if !self.known.matches(case) {
                let entry = format!("\n# {}\n{}\n", printable(&case.message), rule_for(case));
                self.known.add(Path::new(""), &entry)?;
                self.text += &entry;
            }
        }
        self.output.write_all(self.text.as_bytes())?;
        Ok(self.output.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(variable: &str, file: &str, text: &str) -> Diagnostic {
        let at = |file: &str, line, text: &str| Location::Source {
            file: file.into(),
            line,
            column: 1,
            text: Some(text.into()),
        };
        Diagnostic {
            severity: Kind::StaleData.severity(),
            kind: Kind::StaleData,
            message: String::new(),
            variable: Some(variable.into()),
            location: Some(at(file, 42, text)),
            notes: Vec::new(),
            fix: None,
            count: 1,
            callers: vec![at("main.c", 7, "  step(u);")],
            also: Vec::new(),
        }
    }

    fn matches(line: &str, case: &Diagnostic) -> bool {
        Rule::parse(line).unwrap().unwrap().matches(case)
    }

    #[test]
    fn a_rule_matches_if_all_its_fields_do() {
        let case = case("grid.u[0:n * 2]", "src/solver.c", "#pragma omp target");
        for line in [
            "stale-data",
            " Kind = STALE_DATA\u{a0}Variable= Grid.U  # harmless",
            "variable='grid.u[0:n*2]' at=solver.c:42:1",
            "* variable=grid.* at=src/ caller=main.c:7",
            "at='./src/solver.c:#pragma  omp target' caller=main.c:step(*",
        ] {
            assert!(matches(line, &case), "{line}");
        }
        for line in [
            "never-released",
            "variable=grid",
            "variable=u",
            "at=olver.c",
            "at=solver.c:4",
            "at=main.c",
            "caller=solver.c",
        ] {
            assert!(!matches(line, &case), "{line}");
        }
    }

    #[test]
    fn a_written_rule_matches_its_finding_whatever_the_text() {
        for text in ["a b", "'\"\\", "# = x=", "x\x1b\ty\r", "10 continue", "a:b", "é$`"] {
            let case = case(text, &format!("/far/away/{text}.c"), text);
            assert!(matches(&rule_for(&case), &case), "{}", rule_for(&case));
        }
    }
}
