//! A finding with its places turned into source lines. This is also its form in JSON.

use crate::text::from_current_folder;
use omptarget_check_findings::{Finding, Instruction, Kind, Place, Severity};
use omptarget_symbols::{Line, Symbols, source};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

/// Code from here is the system's, and its caller is what the user wants to see.
const SYSTEM_FOLDERS: [&str; 5] = ["/usr/include/", "/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];

const HEADER_EXTENSIONS: [&str; 10] = ["h", "hh", "hpp", "hxx", "h++", "cuh", "inc", "inl", "ipp", "tcc"];

#[derive(Clone, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub kind: Kind,
    pub message: String,
    pub variable: Option<String>,
    pub location: Option<Location>,
    pub notes: Vec<Note>,
    pub fix: Option<String>,
    pub count: u64,
    /// The calls that led to the directive.
    pub callers: Vec<Location>,
    /// Findings of the same kind at the same place, about other variables.
    pub also: Vec<Diagnostic>,
}

impl Diagnostic {
    /// This one, and those about other variables.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.also)
    }
}

/// As the JSON spells it.
pub fn name_of(kind: Kind) -> String {
    serde_json::json!(kind).as_str().unwrap_or_default().into()
}

/// A kind or a severity, as people type it.
pub fn from_name<T: DeserializeOwned>(name: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(name.trim().to_lowercase().replace('_', "-").replace("ialized", "ialised").into())
}

#[derive(Clone, Serialize)]
pub struct Note {
    pub message: String,
    pub location: Location,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Location {
    Source {
        file: String,
        line: u32,
        column: u32,
        text: Option<String>,
    },
    /// For a program built without `-g`.
    Code {
        object: PathBuf,
        address: u64,
    },
}

impl Location {
    pub fn line(&self) -> Option<(&str, u32)> {
        match self {
            Self::Source { file, line, .. } => Some((file, *line)),
            Self::Code { .. } => None,
        }
    }

    /// The compiler makes calls for a host directive such as `parallel`, and the program has written none.
    fn is_directive(&self) -> bool {
        let Self::Source { text: Some(text), .. } = self else { return false };
        let text = text.trim_start().to_lowercase();
        text.starts_with('#') || text.starts_with("!$omp")
    }
}

#[derive(Default)]
pub struct Resolver {
    symbols: Symbols,
    locations: HashMap<Place, Option<Location>>,
}

impl Resolver {
    pub fn resolve(&mut self, finding: Finding, stack: &[Instruction]) -> Diagnostic {
        let Finding { kind, place, variable, message, notes, fix } = finding;
        let stack = if let (Place::Code(own), []) = (&place, stack) { own } else { stack }.to_vec();
        let location = self.locate(place);
        let callers = Vec::from_iter(location.as_ref().and_then(|location| self.caller(location, &stack)));
        let mut shown = Vec::new();
        for (place, message) in notes {
            // A note adds nothing if it has no line, or the finding's own line.
            if let Some(other) = self.locate(place)
                && other.line().is_some()
                && other.line() != location.as_ref().and_then(Location::line)
            {
                shown.push(Note { message, location: other });
            }
        }
        let (severity, also) = (kind.severity(), Vec::new());
        Diagnostic { severity, kind, message, variable, location, notes: shown, fix, count: 0, callers, also }
    }

    /// The line that called the function in which `location` lies. For a header, it is the first that is in none.
    fn caller(&mut self, location: &Location, stack: &[Instruction]) -> Option<Location> {
        let (file, _) = location.line()?;
        let own = stack.iter().filter(|instruction| !is_system_path(&instruction.object));
        let lines = own.flat_map(|it| self.symbols.lines(&it.object, it.image.clone(), it.address));
        let lines: Vec<_> = lines.filter(|line| !is_system_path(Path::new(&line.file))).collect();
        // The first is the directive's own call, unless that is in a system's header.
        let outer = lines.iter().skip(usize::from(!is_system_path(Path::new(file))));
        let mut calls = outer
            .filter(|line| !line.function.is_empty() && line.column != 0)
            .map(|line| {
                (
                    is_header(&line.file),
                    self.locate(Place::Source { file: line.file.clone(), line: line.line, column: line.column }),
                )
            })
            .filter_map(|(is_header, call)| Some((is_header, call?)))
            .filter(|(_, call)| call.line() != location.line() && !call.is_directive());
        let nearest = calls.next()?;
        let outside = (nearest.0 && is_header(file)).then(|| calls.find(|(is_header, _)| !is_header)).flatten();
        Some(outside.unwrap_or(nearest).1)
    }

    fn locate(&mut self, place: Place) -> Option<Location> {
        let find = |place: &Place| match place {
            Place::Source { file, line, column } => Some(in_source(file, *line, *column)),
            Place::Directive(call) => Some(match self.symbols.directive(&call.object, call.address) {
                Some(Line { file, line, column, .. }) => in_source(&file, line, column),
                None => in_code(call),
            }),
            Place::Code(stack) => {
                let mut own = stack.iter().filter(|instruction| !is_system_path(&instruction.object));
                let mut lines = own.clone().flat_map(|it| self.symbols.lines(&it.object, it.image.clone(), it.address));
                match lines.find(|line| !is_system_path(Path::new(&line.file))) {
                    Some(line) => Some(in_source(&line.file, line.line, line.column)),
                    None => own.next().map(in_code),
                }
            }
        };
        self.locations.entry(place).or_insert_with_key(find).clone()
    }
}

fn is_system_path(path: &Path) -> bool {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

fn is_header(file: &str) -> bool {
    let is_known = |extension: &OsStr| HEADER_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    Path::new(file).extension().is_none_or(is_known)
}

fn in_code(instruction: &Instruction) -> Location {
    Location::Code { object: instruction.object.clone(), address: instruction.address }
}

fn in_source(file: &str, line: u32, column: u32) -> Location {
    Location::Source { text: source::text_of(file, line), file: from_current_folder(file), line, column }
}
