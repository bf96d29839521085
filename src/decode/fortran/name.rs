//! Flang's names for list items. It passes them with or without `-g`, and they tell what its sizes do not.

use crate::source::Name;
use std::ffi::{CStr, c_char};

/// Whether Flang wrote a name: `;/path/file;item;line;column;;`. Clang's begins with the item, and no C expression
/// begins with a slash. A place that is not one line of one file is in MLIR's notation.
///
/// # Safety
/// The name is null, or its binary is loaded.
#[inline(always)]
pub unsafe fn is_flangs(name: Name) -> bool {
    let starts_with = |prefix: &[u8]| {
        // SAFETY: the bytes before this one have matched, so the string has not ended.
        prefix.iter().enumerate().all(|(index, &byte)| unsafe { *(name.address() as *const u8).add(index) } == byte)
    };
    name.address() != 0 && (starts_with(b";/") || starts_with(b"loc("))
}

/// A list item as the program wrote it, such as `grid%cells(2:n,:)`.
#[derive(Debug, Clone, Copy)]
pub struct Designator<'a>(&'a str);

/// One subscript of an array section. Numbers are known only where the program has a literal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subscript {
    Element,
    Whole,
    /// `first:`
    Rest,
    Range {
        first: Option<isize>,
        length: Option<usize>,
        step: usize,
    },
}

impl Subscript {
    pub const UNKNOWN: Self = Self::Range { first: None, length: None, step: 1 };

    fn parse(text: &str) -> Self {
        let literal = |text: &str| {
            let (digits, kind) = text.split_once('_').unwrap_or((text, "4"));
            kind.parse::<u8>().ok().and(digits.parse::<isize>().ok())
        };
        let parts: Vec<_> = split_outside_parentheses(text, ':').collect();
        let step = parts.get(2).and_then(|step| usize::try_from(literal(step)?).ok()).unwrap_or(1).max(1);
        match parts[..] {
            [] | [_] => Self::Element,
            ["", "", ..] if step == 1 => Self::Whole,
            [_, "", ..] if step == 1 => Self::Rest,
            // Two references to a function may differ.
            [first, last, ..] if first == last && !first.is_empty() && !first.contains('(') => Self::Element,
            [first, last, ..] => {
                let (first, last) = (literal(first), literal(last));
                let length =
                    first.zip(last).map(|(first, last)| last.saturating_sub(first).saturating_add(1).max(0) as usize);
                Self::Range { first, length, step }
            }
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
        // SAFETY: a name that is not null is a C string in that binary.
        let text = (name.address() != 0).then(|| unsafe { CStr::from_ptr(name.address() as *const c_char) })?;
        let item = text.to_bytes().rsplit(|&byte| byte == b';').nth(4)?;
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
    use super::{Subscript::*, *};

    fn name(text: &CStr) -> Name {
        // SAFETY: the literals are C strings in the test's executable.
        unsafe { Name::new(text.as_ptr()) }
    }

    #[test]
    fn no_name_of_clangs_passes_for_flangs() {
        for (text, expected) in
            [(c";/src/a.f90;a;1;1;;", true), (c";s.f;/src/a.c;1;1;;", false), (c";", false), (c"", false)]
        {
            // SAFETY: the name is in the test's executable.
            assert_eq!(unsafe { is_flangs(name(text)) }, expected, "{text:?}");
        }
    }

    #[test]
    fn subscripts_are_those_of_the_last_part() {
        let text = c";/a;b.f90;g(2_8)%u(i,:,3:,-1:2_4,k:k,f(1,2):n-1_4,1:9:2,f(1):f(1));7;1;;";
        // SAFETY: the name is in the test's executable.
        let subscripts = unsafe { Designator::of(name(text)) }.unwrap().subscripts().unwrap();
        let range = |first, length, step| Range { first: Some(first), length: Some(length), step };
        let unknown = Subscript::UNKNOWN;
        assert_eq!(subscripts, [Element, Whole, Rest, range(-1, 4, 1), Element, unknown, range(1, 9, 2), unknown]);
    }
}
