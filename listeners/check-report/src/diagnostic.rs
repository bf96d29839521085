//! A finding with its places turned into source lines. This is also its form in JSON.

use omptarget_check_findings::{Finding, Instruction, Kind, Place, Severity};
use omptarget_symbols::{Line, Symbols};
use serde::Serialize;
use std::{
    collections::HashMap,
    env,
    fs::{self, File},
    io::{BufRead, BufReader},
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
            // A second look at the same line, or at none, would say nothing new.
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
            Place::Source { file, line, column } => Some(source(file, *line, *column)),
            Place::Directive(call) => Some(match lines_of(&mut self.symbols, call).first() {
                Some(Line { file, line, .. }) => {
                    source(file, directive_from(Path::new(file), *line).unwrap_or(*line), 0)
                }
                None => Location::Code { object: call.object.clone(), address: call.address },
            }),
            Place::Code(stack) => {
                let mut own = stack.iter().filter(|instruction| !is_systems(&instruction.object));
                let mut lines = own.clone().flat_map(|instruction| lines_of(&mut self.symbols, instruction));
                match lines.find(|line| !is_systems(Path::new(&line.file))) {
                    Some(line) => Some(source(&line.file, line.line, line.column)),
                    None => own.next().map(|own| Location::Code { object: own.object.clone(), address: own.address }),
                }
            }
        };
        self.locations.entry(place).or_insert_with_key(find).clone()
    }
}

fn lines_of(symbols: &mut Symbols, Instruction { object, image, address }: &Instruction) -> Vec<Line> {
    match image {
        Some(image) => symbols.lines_in_image(object, image.clone(), *address),
        None => symbols.lines(object, *address),
    }
}

fn is_systems(path: &Path) -> bool {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// A file in the current folder is named from there, as on the compiler's command line.
fn source(file: &str, line: u32, column: u32) -> Location {
    let path = Path::new(file);
    let short = env::current_dir().ok().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
    let short = short.strip_prefix(".").unwrap_or(short);
    Location::Source {
        file: short.to_string_lossy().into(),
        line,
        column,
        text: lines_from(path, line).next().map(|(_, text)| text),
    }
}

/// The numbered lines of a file, from one of them on.
fn lines_from(path: &Path, first: u32) -> impl Iterator<Item = (u32, String)> {
    // Opening a pipe, such as /dev/stdin, could wait for ever.
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    let numbered = (1..).zip(lines).skip_while(move |(number, _)| *number < first);
    numbered.map(|(number, text)| (number, String::from_utf8_lossy(&text).trim_end().into()))
}

/// Flang may give a construct's call the line of the statement before it.
fn directive_from(path: &Path, line: u32) -> Option<u32> {
    const FARTHEST_LINES: usize = 20;
    let is_directive = |text: String| text.contains("$omp") && text.contains("target");
    lines_from(path, line)
        .take(FARTHEST_LINES)
        .find_map(|(number, text)| is_directive(text.to_lowercase()).then_some(number))
}
