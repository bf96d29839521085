//! A finding with its places turned into source lines. This is also its form in JSON.

use crate::text::from_current_folder;
use omptarget_check_findings::{Finding, Instruction, Kind, Place, Severity};
use omptarget_symbols::{Line, Symbols, source};
use serde::Serialize;
use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

/// Code from here is the system's, and its caller is what the user wants to see.
const SYSTEM_FOLDERS: [&str; 5] = ["/usr/include/", "/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];

#[derive(Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub kind: Kind,
    pub message: String,
    pub variable: Option<String>,
    pub location: Option<Location>,
    pub notes: Vec<Note>,
    pub fix: Option<String>,
    pub count: u64,
}

#[derive(Serialize)]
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
}

#[derive(Default)]
pub struct Resolver {
    symbols: Symbols,
    locations: HashMap<Place, Option<Location>>,
}

impl Resolver {
    pub fn resolve(&mut self, finding: Finding) -> Diagnostic {
        let Finding { kind, place, variable, message, notes, fix } = finding;
        let location = self.locate(place);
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
        Diagnostic { severity: kind.severity(), kind, message, variable, location, notes: shown, fix, count: 0 }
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

fn in_code(instruction: &Instruction) -> Location {
    Location::Code { object: instruction.object.clone(), address: instruction.address }
}

fn in_source(file: &str, line: u32, column: u32) -> Location {
    Location::Source { text: source::text_of(file, line), file: from_current_folder(file), line, column }
}
