//! Source lines for code addresses, from the DWARF that `-g` leaves in an executable, a library or a device image.

use gimli::{EndianRcSlice, NativeEndian};
use object::{Object, ObjectSection, ObjectSegment};
use std::{
    collections::HashMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub file: String,
    pub line: u32,
    /// 0 if it is not known.
    pub column: u32,
    /// The symbol's name, which may be mangled or empty.
    pub function: String,
}

type Context = addr2line::Context<EndianRcSlice<NativeEndian>>;

/// Reads each file once.
#[derive(Default)]
pub struct Symbols {
    contexts: HashMap<(PathBuf, Option<Range<u64>>), Option<Context>>,
}

impl Symbols {
    /// The lines of an address that is relative to the object's load bias, innermost inlined function first. There are
    /// none without debug information. For a call, pass its return address less one.
    pub fn lines(&mut self, object: &Path, address: u64) -> Vec<Line> {
        self.find(object, None, address).unwrap_or_default()
    }

    /// The same within the device image that lies at `image` in the object.
    pub fn lines_in_image(&mut self, object: &Path, image: Range<u64>, address: u64) -> Vec<Line> {
        self.find(object, Some(image), address).unwrap_or_default()
    }

    fn find(&mut self, object: &Path, image: Option<Range<u64>>, address: u64) -> Option<Vec<Line>> {
        let context = self.contexts.entry((object.into(), image.clone())).or_insert_with(|| read(object, image));
        let mut frames = context.as_ref()?.find_frames(address).skip_all_loads().ok()?;
        let mut lines = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            if let Some(addr2line::Location { file: Some(file), line: Some(line @ 1..), column }) = frame.location {
                let function = frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned()));
                let (column, function) = (column.unwrap_or(0), function.unwrap_or_default());
                lines.push(Line { file: file.into(), line, column, function });
            }
        }
        Some(lines)
    }
}

fn read(object: &Path, image: Option<Range<u64>>) -> Option<Context> {
    let bytes = fs::read(object).ok()?;
    let mut file = object::File::parse(&*bytes).ok()?;
    if let Some(Range { start, end }) = image {
        let image = file.segments().find_map(|segment| segment.data_range(start, end - start).ok()?)?;
        file = object::File::parse(image).ok()?;
    }
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok());
        Ok::<_, gimli::Error>(EndianRcSlice::new(data.unwrap_or_default().into(), NativeEndian))
    };
    Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()
}
