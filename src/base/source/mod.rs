//! Where a construct stands and what a list item is called. Both are parsed only when somebody asks.

mod debug_info;
pub mod stack;

use omptarget_ffi::ident_t;
use omptarget_support::objects;
use std::{
    ffi::{CStr, c_char},
    fmt,
};

/// What Flang 21 and 22 give as a construct's file.
const FLANGS_MODULE: &str = "FIRModule";

/// The text at an address that a compiler gave, unless its library has been closed since.
fn text_at(address: usize) -> Option<String> {
    // SAFETY: compilers give C strings, and this one's object is still loaded.
    is_loaded(address).then(|| unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into_owned())
}

fn is_loaded(address: usize) -> bool {
    objects::at(address, |_| ()).is_some()
}

/// A construct's `ident_t`, which may be missing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site(usize);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub function: String,
    pub line: u32,
    pub column: u32,
}

impl Site {
    /// # Safety
    /// `ident` is null or a compiler's `ident_t`.
    #[inline]
    pub unsafe fn new(ident: *const ident_t) -> Self {
        Self(ident as usize)
    }

    pub fn address(self) -> usize {
        self.0
    }

    /// `None` for a program built without `-g`, and for Flang's kernels, which share an `ident_t`.
    pub fn location(self) -> Option<Location> {
        // SAFETY: `new` was promised an `ident_t`, and its object is still loaded.
        let text = is_loaded(self.0).then(|| unsafe { (*(self.0 as *const ident_t)).text })?;
        let location = Location::parse(&text_at(text as usize)?)?;
        let file = match location.file.as_str() {
            FLANGS_MODULE => debug_info::file_of(self)?,
            // Flang 23 leaves the folder out.
            file if is_only_fortran(file) => debug_info::file_of(self).unwrap_or(location.file),
            _ => location.file,
        };
        Some(Location { file, ..location })
    }

    /// Also for a Flang kernel. This thread must be carrying out the construct.
    pub fn current_location(self) -> Option<Location> {
        self.location().or_else(|| debug_info::current_directive(self))
    }

    /// Of the call that this thread is in. It takes microseconds.
    pub fn return_address(self) -> Option<usize> {
        stack::return_address_in(objects::at(self.0, |object| object.span())?)
    }

    pub fn has_debug_info(self) -> bool {
        debug_info::exists_for(self)
    }
}

impl Location {
    /// From the right, because a file's name may hold semicolons.
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
        let (column, line) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let (function, file) = (fields.next()?.into(), fields.next()?.into());
        (line != 0).then_some(Self { file, function, line, column })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// A list item's name, which may be missing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name(usize);

impl Name {
    /// # Safety
    /// `text` is null, or a C string in a loaded executable or library: a map name or a plain symbol.
    #[inline]
    pub unsafe fn new(text: *const c_char) -> Self {
        Self(text as usize)
    }

    pub fn address(self) -> usize {
        self.0
    }

    /// The item as the program wrote it, such as `a[0:n]`.
    pub fn expression(self) -> Option<String> {
        expression_in(&text_at(self.0)?)
    }

    pub fn is_fortran(self) -> bool {
        text_at(self.0).and_then(|text| parse_name(&text)).is_some_and(|(_, declared)| is_only_fortran(&declared.file))
    }

    /// Whether it stands for no variable, as those of Flang's default mappers do.
    ///
    /// # Safety
    /// The name's executable or library is still loaded.
    pub unsafe fn is_unknown(self) -> bool {
        // SAFETY: `new` was promised a C string, and its object is loaded.
        self.0 == 0 || unsafe { !libc::strstr(self.0 as *const c_char, c";unknown;".as_ptr()).is_null() }
    }

    /// Where the variable is declared, as `file:line:column`.
    pub fn declaration(self) -> Option<String> {
        parse_name(&text_at(self.0)?).map(|(_, declared)| declared.to_string())
    }
}

fn expression_in(text: &str) -> Option<String> {
    let expression = if text.starts_with(';') { parse_name(text)?.0 } else { text.into() };
    // For a variable from an included file, Flang prints its own record of the place.
    if matches!(expression.as_str(), "" | "unknown") || expression.starts_with("loc(") {
        return None;
    }
    // A module variable's symbol is _QM<module>E<name>.
    let in_module = expression.strip_prefix("_QM").and_then(|mangled| mangled.rsplit_once('E'));
    Some(in_module.map_or(&*expression, |(_, variable)| variable).into())
}

/// The expression and its declaration.
fn parse_name(text: &str) -> Option<(String, Location)> {
    let Location { file: first, function: second, line, column } = Location::parse(text)?;
    // Flang 21 and 22 put the file first, and the other compilers the expression.
    let is_file_first = first.starts_with('/') || may_be_fortran(&first) && !is_c_file(&second);
    let (expression, file) = if is_file_first { (second, first) } else { (first, second) };
    Some((expression, Location { file, function: String::new(), line, column }))
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| extensions.iter().any(|known| known.eq_ignore_ascii_case(extension)))
}

fn is_only_fortran(path: &str) -> bool {
    has_extension(path, &["f", "for", "fpp", "ftn", "f77", "f90", "f95", "f03", "f08", "f18"])
}

fn may_be_fortran(path: &str) -> bool {
    is_only_fortran(path) || has_extension(path, &["inc", "h"])
}

/// Tells Clang's `;s.f;main.c;` from a Fortran file.
fn is_c_file(path: &str) -> bool {
    path.contains('/') || has_extension(path, &["c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx", "inc", "inl"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_both_compilers() {
        for (text, name) in [
            (";a[0:n];main.c;3;7;;", Some("a[0:n]")),
            (";s.f;main.c;3;7;;", Some("s.f")),
            (";/src/heat.F90;t(1:n);12;5;;", Some("t(1:n)")),
            (";unknown;unknown;0;0;;", None),
            ("counter", Some("counter")),
            (";/src/heat.f90;t(1:n/2);12;5;;", Some("t(1:n/2)")),
            (";rec%h;/src/heat.f90;20;27;;", Some("rec%h")),
            (";/src/heat.f90;unknown;20;27;;", None),
            ("_QMfieldsEdensity", Some("density")),
        ] {
            assert_eq!(expression_in(text).as_deref(), name, "{text}");
        }
    }

    #[test]
    fn a_file_name_may_hold_semicolons() {
        assert_eq!(Location::parse(";a;b.c;main;4;1;;").unwrap().to_string(), "a;b.c:4:1");
    }
}
