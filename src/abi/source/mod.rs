//! The compilers' formats for a construct's place (`ident_t`) and a list item's name.

mod debug_info;

use crate::{
    base::{Location, Name, Reader, Site, Variable, epoch, fork},
    device::registry,
};
use omptarget_ffi::ident_t;
use omptarget_support::objects::{self, Object};
use std::{
    ffi::{CStr, c_char},
    slice,
};

/// What Flang 21 and 22 give as a construct's file.
const FLANGS_MODULE: &str = "FIRModule";

pub struct Compilers;

/// The bytes from `address` to the end of its segment.
fn bytes_from<'a>(object: &Object<'a>, address: usize) -> Option<&'a [u8]> {
    let segment = object.segments(libc::PF_R).find(|segment| segment.contains(&address))?;
    // SAFETY: the segment is readable, and the loader's lock keeps it mapped for as long as the object is borrowed.
    Some(unsafe { slice::from_raw_parts(address as *const u8, segment.end - address) })
}

fn text_in(object: &Object<'_>, address: usize) -> Option<String> {
    Some(CStr::from_bytes_until_nul(bytes_from(object, address)?).ok()?.to_string_lossy().into_owned())
}

impl Reader for Compilers {
    fn text(&self, name: Name) -> Option<String> {
        let (address, met) = (name.address(), name.epoch());
        let is_current = met == epoch::current() || registry::at(address).is_some_and(|binary| binary.opened <= met);
        let read = |object: &Object<'_>| (is_current || object.position == 0).then(|| text_in(object, address))?;
        objects::at(address, read)?
    }

    fn parse<'a>(&self, text: &'a str) -> Variable<'a> {
        let named = parse_name(text);
        let expression = if text.starts_with(';') { named.map(|named| named.0) } else { Some(text) };
        // For a variable from an included file, Flang prints its own record of the place.
        let expression = expression.filter(|text| !matches!(*text, "" | "unknown") && !text.starts_with("loc("));
        // A module variable's symbol is _QM<module>E<name>.
        let in_module = expression.and_then(|symbol| Some(symbol.strip_prefix("_QM")?.rsplit_once('E')?.1));
        Variable { expression: in_module.or(expression), declared: named.map(|named| named.1) }
    }

    fn location(&self, site: Site, is_running: bool) -> Option<Location> {
        fork::postponed(|| {
            recorded_location(site).or_else(|| is_running.then(|| debug_info::current_directive(site))?)
        })
    }

    unsafe fn running_location(&self, site: Site, kernel: Option<&str>) -> Option<Location<&str>> {
        // SAFETY: a site is a compiler's `ident_t`, whose text is a C string, and the trait's contract keeps it loaded.
        let text = unsafe { (site.address() as *const ident_t).as_ref().map(|ident| CStr::from_ptr(ident.text)) };
        let Some(place) = text.and_then(|text| parse_location(text.to_str().ok()?)) else {
            // A kernel's name ends with `_lLINE`, and perhaps a count.
            let line = kernel?.rsplit_once("_l")?.1.split('_').next()?.parse().ok()?;
            return Some(Location { file: "", function: "", line, column: 0 });
        };
        Some(Location { file: if place.file == FLANGS_MODULE { "" } else { place.file }, ..place })
    }

    fn has_debug_info(&self, site: Site) -> bool {
        fork::postponed(|| debug_info::exists_for(site))
    }
}

/// `None` for a program built without `-g`, and for Flang's kernels, which share an `ident_t`.
fn recorded_location(site: Site) -> Option<Location> {
    let text = objects::at(site.address(), |object| {
        let pointer = bytes_from(object, site.address())?.get(std::mem::offset_of!(ident_t, text)..)?.first_chunk()?;
        text_in(object, usize::from_ne_bytes(*pointer))
    })??;
    let Location { file, function, line, column } = parse_location(&text)?;
    let file = match file {
        FLANGS_MODULE => debug_info::file_of(site)?,
        // Flang 23 leaves the folder out.
        _ => is_fortran_file(file).then(|| debug_info::file_of(site)).flatten().unwrap_or_else(|| file.into()),
    };
    Some(Location { file, function: function.into(), line, column })
}

/// Parses from the right, because a file's name may hold semicolons.
fn parse_location(text: &str) -> Option<Location<&str>> {
    let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
    let (column, line) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let (function, file) = (fields.next()?, fields.next()?);
    (line != 0).then_some(Location { file, function, line, column })
}

/// The expression and its declaration.
fn parse_name(text: &str) -> Option<(&str, Location<&str>)> {
    let Location { file: first, function: second, line, column } = parse_location(text)?;
    // Flang 21 and 22 put the file first, and the other compilers the expression.
    let may_be_fortran = is_fortran_file(first) || has_extension(first, &["inc", "h"]);
    let is_file_first = first.starts_with('/') || may_be_fortran && !is_c_file(second);
    // Only the file may hold a semicolon.
    let both = &text[1..][..first.len() + 1 + second.len()];
    let (expression, file) = if is_file_first { (second, first) } else { both.split_once(';')? };
    Some((expression, Location { file, function: "", line, column }))
}

pub fn is_fortran(name: Name) -> bool {
    name.read(|variable| Some(is_fortran_file(variable.declared?.file))) == Some(true)
}

/// Whether the name stands for no variable, as those of Flang's default mappers do.
///
/// # Safety
/// The name is null, or a C string in a binary that is loaded.
pub unsafe fn is_unknown(name: Name) -> bool {
    // SAFETY: a name that is not null is a live C string, by this function's contract.
    name.address() == 0 || unsafe { !libc::strstr(name.address() as *const c_char, c";unknown;".as_ptr()).is_null() }
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| extensions.iter().any(|known| known.eq_ignore_ascii_case(extension)))
}

pub fn is_fortran_file(path: &str) -> bool {
    has_extension(path, &["f", "for", "fpp", "ftn", "f77", "f90", "f95", "f03", "f08", "f18", "cuf"])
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
            (";value;one;two.c;3;7;;", Some("value")),
            (";/one;two.f90;value;3;7;;", Some("value")),
            (";s.f;main.c;3;7;;", Some("s.f")),
            (";/src/heat.F90;t(1:n);12;5;;", Some("t(1:n)")),
            (";unknown;unknown;0;0;;", None),
            ("counter", Some("counter")),
            (";/src/heat.f90;t(1:n/2);12;5;;", Some("t(1:n/2)")),
            (";rec%h;/src/heat.f90;20;27;;", Some("rec%h")),
            (";/src/heat.f90;unknown;20;27;;", None),
            ("_QMfieldsEdensity", Some("density")),
        ] {
            assert_eq!(Compilers.parse(text).expression, name, "{text}");
        }
    }

    #[test]
    fn a_file_name_may_hold_semicolons() {
        assert_eq!(parse_location(";a;b.c;main;4;1;;").unwrap().to_string(), "a;b.c:4:1");
    }
}
