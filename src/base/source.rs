//! Handles for a construct's place and a list item's name. Their formats are a compiler's, so a `Reader` parses them.

use super::epoch;
use once_cell::race::OnceRef;
use std::{ffi::c_char, fmt};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Location<Text = String> {
    pub file: Text,
    pub function: Text,
    pub line: u32,
    pub column: u32,
}

impl<Text: fmt::Display> fmt::Display for Location<Text> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// What a name's text says.
#[derive(Debug, Clone, Copy, Default)]
pub struct Variable<'a> {
    /// The item as the program wrote it, such as `a[0:n]`.
    pub expression: Option<&'a str>,
    pub declared: Option<Location<&'a str>>,
}

pub trait Reader: Sync {
    /// `None` once the name's library has been closed.
    fn text(&self, name: Name) -> Option<String>;
    /// Async-signal-safe.
    fn parse<'a>(&self, text: &'a str) -> Variable<'a>;
    /// With `is_running`, this thread is in the construct, so its stack may be searched for the call.
    fn location(&self, site: Site, is_running: bool) -> Option<Location>;
    /// Async-signal-safe, so it reads no debug information. The file is empty if only that would tell it.
    ///
    /// # Safety
    /// The site is missing, or its binary stays loaded.
    unsafe fn running_location(&self, site: Site, kernel: Option<&str>) -> Option<Location<&str>>;
    fn has_debug_info(&self, site: Site) -> bool;
}

pub static READER: OnceRef<'static, &dyn Reader> = OnceRef::new();

/// The address of a compiler's record of a construct, or 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site(usize);

impl Site {
    #[inline]
    pub fn new<T>(record: *const T) -> Self {
        Self(record as usize)
    }

    pub fn address(self) -> usize {
        self.0
    }

    /// `None` for a program built without `-g`, and for constructs that share one record.
    pub fn location(self) -> Option<Location> {
        READER.get()?.location(self, false)
    }

    /// The same for the construct that this thread is in, which may also be found by its call.
    pub fn current_location(self) -> Option<Location> {
        READER.get()?.location(self, true)
    }

    pub fn has_debug_info(self) -> bool {
        READER.get().is_some_and(|reader| reader.has_debug_info(self))
    }
}

/// The address of a list item's or a symbol's name, or 0.
///
/// A mapping may outlive the library that named it, and another library may take the address. So the top bits hold the
/// epoch in which the name was met.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name(usize);

impl Name {
    /// The loader maps no object above this.
    const ADDRESS_BITS: u32 = 48;

    #[inline]
    pub fn new(text: *const c_char) -> Self {
        if text.is_null() { Self(0) } else { Self(text as usize | (epoch::current() as usize) << Self::ADDRESS_BITS) }
    }

    #[inline]
    pub fn address(self) -> usize {
        self.0 & ((1 << Self::ADDRESS_BITS) - 1)
    }

    /// The latest epoch that the name can be from. It is exact unless the name is more than 65,535 epochs old.
    pub fn epoch(self) -> u64 {
        let now = epoch::current();
        now.saturating_sub((now as u16).wrapping_sub((self.0 >> Self::ADDRESS_BITS) as u16).into())
    }

    /// Calls `pick` on what the name says, unless its library has been closed.
    pub fn read<T>(self, pick: impl FnOnce(Variable<'_>) -> Option<T>) -> Option<T> {
        let reader = READER.get()?;
        pick(reader.parse(&reader.text(self)?))
    }

    pub fn expression(self) -> Option<String> {
        self.read(|variable| variable.expression.map(String::from))
    }

    /// As `file:line:column`.
    pub fn declaration(self) -> Option<String> {
        self.read(|variable| Some(variable.declared?.to_string()))
    }
}
