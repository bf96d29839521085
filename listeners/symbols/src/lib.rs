//! Source lines for code addresses, from the DWARF that `-g` leaves in an executable, a library or a device image.

pub mod source;

use gimli::{EndianArcSlice, NativeEndian};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};
use std::{
    collections::HashMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

pub struct Line {
    pub file: String,
    pub line: u32,
    /// 0 if it is not known.
    pub column: u32,
    /// The symbol's name, which may be empty, or mangled if it is C++.
    pub function: String,
}

type Context = addr2line::Context<EndianArcSlice<NativeEndian>>;

/// Reads each file once.
#[derive(Default)]
pub struct Symbols {
    contexts: HashMap<(PathBuf, Option<Range<u64>>), Option<Context>>,
}

impl Symbols {
    /// The lines of an address, innermost inlined function first. There are none without debug information.
    ///
    /// The address is relative to the load bias of the object, or of the device image that lies at `image` in it.
    pub fn lines(&mut self, object: &Path, image: Option<Range<u64>>, address: u64) -> Vec<Line> {
        self.find(object, image, address).unwrap_or_default()
    }

    /// The line of the construct that calls the runtime at an address. Flang may give the call that of the statement
    /// before it.
    pub fn directive(&mut self, object: &Path, address: u64) -> Option<Line> {
        let call = self.lines(object, None, address).into_iter().next()?;
        let (line, column) = source::directive_from(&call.file, call.line).unwrap_or((call.line, call.column));
        Some(Line { line, column, ..call })
    }

    pub fn has_lines(&mut self, object: &Path) -> bool {
        self.context(object, None).is_some()
    }

    fn context(&mut self, object: &Path, image: Option<Range<u64>>) -> Option<&Context> {
        self.contexts.entry((object.into(), image.clone())).or_insert_with(|| with_file(object, image, read)).as_ref()
    }

    fn find(&mut self, object: &Path, image: Option<Range<u64>>, address: u64) -> Option<Vec<Line>> {
        let mut frames = self.context(object, image)?.find_frames(address).skip_all_loads().ok()?;
        let mut lines = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            if let Some(addr2line::Location { file: Some(file), line: Some(line @ 1..), column }) = frame.location {
                let function = frame.function.and_then(|name| Some(fortran_procedure(&name.raw_name().ok()?).into()));
                let (column, function) = (column.unwrap_or(0), function.unwrap_or_default());
                lines.push(Line { file: file.into(), line, column, function });
            }
        }
        Some(lines)
    }
}

/// Flang's symbols have the scopes' names in lower case, each after a capital letter. Other symbols stay as they are.
pub fn fortran_procedure(symbol: &str) -> &str {
    symbol.strip_prefix("_Q").and_then(|scopes| scopes.rsplit(char::is_uppercase).next()).unwrap_or(symbol)
}

/// Whether the address is in a variable that has a symbol, and not one of a compiler's instrumentation.
pub fn is_in_variable(object: &Path, image: Option<Range<u64>>, address: u64) -> bool {
    let holds = |symbol: object::Symbol<'_, '_>| {
        address.wrapping_sub(symbol.address()) < symbol.size()
            && symbol.name().is_ok_and(|name| !name.starts_with("__llvm_") && !name.starts_with("__prof"))
    };
    with_file(object, image, |file| Some(file.symbols().any(holds))) == Some(true)
}

fn with_file<T>(
    object: &Path,
    image: Option<Range<u64>>,
    work: impl FnOnce(&object::File<'_>) -> Option<T>,
) -> Option<T> {
    // The path may come from an old profile, and be a pipe or a device by now.
    let bytes = object.is_file().then(|| fs::read(object))?.ok()?;
    let mut file = object::File::parse(&*bytes).ok()?;
    if let Some(Range { start, end }) = image {
        let image = file.segments().find_map(|segment| segment.data_range(start, end - start).ok()?)?;
        file = object::File::parse(image).ok()?;
    }
    work(&file)
}

fn read(file: &object::File<'_>) -> Option<Context> {
    file.section_by_name(".debug_line")?;
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok());
        Ok::<_, gimli::Error>(EndianArcSlice::new(data.unwrap_or_default().into(), NativeEndian))
    };
    Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()
}
