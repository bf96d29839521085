//! Flang's names for list items. It passes them with or without `-g`, and they tell what its sizes do not.

use crate::{
    abi::source::is_fortran_file,
    base::{Name, Site},
};
use std::{
    ffi::{CStr, c_char},
    sync::atomic::{AtomicUsize, Ordering},
};

/// The addresses of names whose compiler is known, doubled, plus 1 for Flang's.
static JUDGED: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; 1024];

/// A new binary may lie where a closed one did.
pub fn forget_names() {
    JUDGED.iter().filter(|slot| slot.load(Ordering::Relaxed) != 0).for_each(|slot| slot.store(0, Ordering::Relaxed));
}

/// Whether Flang compiled the construct that has this name. Only the text tells: any shape of items, and any bytes of a
/// descriptor, may be a C program's as well.
///
/// # Safety
/// The name is null, or that of a running construct.
#[inline]
pub unsafe fn is_flangs(name: Name, site: Site) -> bool {
    let slot = &JUDGED[name.address() / 16 % JUDGED.len()];
    match slot.load(Ordering::Relaxed).wrapping_sub(name.address() << 1) {
        0 => false,
        1 => true,
        // SAFETY: the name is as required above.
        _ => unsafe { judge(name, site, slot) },
    }
}

#[cold]
unsafe fn judge(name: Name, site: Site, slot: &AtomicUsize) -> bool {
    // SAFETY: a running construct's binary is loaded.
    let is_flangs =
        unsafe { text_of(name) }.is_some_and(|text| is_flangs_text(text, || site.location().map(|place| place.file)));
    slot.store(name.address() << 1 | usize::from(is_flangs), Ordering::Relaxed);
    is_flangs
}

/// Up to 22 Flang writes `;/path;item;line;column;;`, and no C expression begins with a slash. Flang 23 puts the item
/// first, as Clang does, but Clang passes no names for a construct that has no file.
fn is_flangs_text(text: &[u8], construct_file: impl FnOnce() -> Option<String>) -> bool {
    let is_fortran = |file: &[u8]| is_fortran_file(&String::from_utf8_lossy(file));
    let Some((first, second)) = fields(text) else {
        // A place that is not one line of one file is in MLIR's notation.
        return text.starts_with(b"loc(");
    };
    first.starts_with(b"/")
        || second.starts_with(b"/")
            && (is_fortran(second) || construct_file().is_none_or(|it| is_fortran(it.as_bytes())))
}

/// The two before the line and the column. One is a path, which may hold semicolons.
fn fields(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let both = text.strip_prefix(b";")?.strip_suffix(b";;")?.rsplitn(3, |&byte| byte == b';').nth(2)?;
    let mut separators = both.iter().enumerate().filter(|(_, byte)| **byte == b';');
    let (place, _) = if both.starts_with(b"/") { separators.next_back() } else { separators.next() }?;
    Some((&both[..place], &both[place + 1..]))
}

/// # Safety
/// The name is null, or its binary stays loaded while the result is used.
unsafe fn text_of<'a>(name: Name) -> Option<&'a [u8]> {
    // SAFETY: a name that is not null is a C string in that binary.
    (name.address() != 0).then(|| unsafe { CStr::from_ptr(name.address() as *const c_char) }.to_bytes())
}

/// A list item as the program wrote it, such as `grid%cells(2:n,:)`.
#[derive(Debug, Clone, Copy)]
pub struct Designator<'a>(&'a str);

/// One end of a subscript.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    /// The array's own.
    Omitted,
    Literal(isize),
    Computed,
}

/// One subscript of an array section. Flang takes no step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subscript {
    pub first: Bound,
    pub last: Bound,
    /// It is `i` or `i:i`.
    pub is_single: bool,
    /// It has no colon.
    pub is_scalar: bool,
}

impl Subscript {
    pub fn parse(text: &str) -> Self {
        let bound = |text: &str| {
            let (digits, kind) = text.split_once('_').unwrap_or((text, "4"));
            let literal = kind.parse::<u8>().ok().and(digits.parse().ok());
            literal.map_or(if text.is_empty() { Bound::Omitted } else { Bound::Computed }, Bound::Literal)
        };
        let mut parts = split_outside_parentheses(text, ':');
        let (first, last) = (parts.next().unwrap_or_default(), parts.next());
        // Two references to a function may differ.
        let is_single = last.is_none_or(|last| last == first && !first.is_empty() && !first.contains('('));
        Self { first: bound(first), last: bound(last.unwrap_or(first)), is_single, is_scalar: last.is_none() }
    }

    /// If its text alone tells, in a dimension of this extent.
    pub fn length(self, extent: usize) -> Option<usize> {
        match (self.first, self.last) {
            _ if self.is_single => Some(1),
            (Bound::Omitted, Bound::Omitted) => Some(extent),
            (Bound::Literal(first), Bound::Literal(last)) => {
                usize::try_from(last.checked_sub(first)?).ok().map(|it| it + 1)
            }
            _ => None,
        }
    }
}

/// Shows each character how many parentheses are open after it.
fn nesting(open: char, close: char) -> impl FnMut(char) -> i32 {
    let mut depth = 0;
    move |character| {
        depth += i32::from(character == open) - i32::from(character == close);
        depth
    }
}

fn split_outside_parentheses(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = nesting('(', ')');
    text.split(move |character| depth(character) == 0 && character == separator)
}

impl Designator<'_> {
    /// `None` for what Flang has added itself: an implicit item, or the record round a named component.
    ///
    /// # Safety
    /// The name is null, or its binary stays loaded while the result is used.
    pub unsafe fn of(name: Name) -> Option<Self> {
        // SAFETY: the name is as required above.
        let (first, second) = fields(unsafe { text_of(name) }?)?;
        let item = if first.starts_with(b"/") { second } else { first };
        str::from_utf8(item).ok().filter(|item| !matches!(*item, "" | "unknown")).map(Self)
    }

    pub fn is_component(self) -> bool {
        self.0.contains(['%', '.'])
    }

    pub fn is_section(self) -> bool {
        self.0.ends_with(')')
    }

    /// Those of the last part.
    pub fn subscripts(self) -> Option<Vec<Subscript>> {
        let mut depth = nesting(')', '(');
        let (start, _) = self.0.char_indices().rev().find(|&(_, character)| depth(character) == 0)?;
        let list = self.0[start..].strip_prefix('(')?.strip_suffix(')')?;
        Some(split_outside_parentheses(list, ',').map(Subscript::parse).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::{Bound::*, *};

    fn name(text: &CStr) -> Name {
        Name::new(text.as_ptr())
    }

    #[test]
    fn no_name_of_clangs_passes_for_flangs() {
        for (text, construct_file, expected) in [
            (";/src/a.f90;a;1;1;;", None, true),
            (";a;/src;2/a.F90;1;1;;", Some("a.F90"), true),
            (";a;/src/common.h;1;1;;", Some("a.f"), true),
            (";a;/src/common.h;1;1;;", None, true),
            (";a;/src/common.h;1;1;;", Some("a.c"), false),
            (";s.f;/src/f;1;1;;", Some("f"), false),
            (";unknown;unknown;0;0;;", None, false),
            ("counter", None, false),
        ] {
            assert_eq!(is_flangs_text(text.as_bytes(), || construct_file.map(String::from)), expected, "{text}");
        }
    }

    #[test]
    fn subscripts_are_those_of_the_last_part() {
        let text = c";/a;b.f90;g(2_8)%u(i,:,3:,-1:2_4,k:k,f(1,2):n-1_4,1:9,f(1):f(1));7;1;;";
        // SAFETY: the name is in the test's executable.
        let subscripts = unsafe { Designator::of(name(text)) }.unwrap().subscripts().unwrap();
        let firsts: Vec<_> = subscripts.iter().map(|subscript| subscript.first).collect();
        assert_eq!(firsts, [Computed, Omitted, Literal(3), Literal(-1), Computed, Computed, Literal(1), Computed]);
        let lengths: Vec<_> = subscripts.iter().map(|subscript| subscript.length(50)).collect();
        assert_eq!(lengths, [Some(1), Some(50), None, Some(4), Some(1), None, Some(9), None]);
    }
}
