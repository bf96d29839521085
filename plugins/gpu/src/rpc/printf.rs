//! A kernel's `printf` format. The C library never sees it: it gets one conversion at a time, written here, with a
//! value of the matching type.

use super::port::bounded;
use libc::{c_char, c_int};
use omptarget_sdk::{Error, Result};
use std::ptr;

const FLAGS: [u8; 5] = *b"-+ #0";
/// What has a meaning for glibc's `printf` in the place of a conversion's letter, and none here.
const UNSUPPORTED: &[u8] = b"nmCS$'IqZ";

/// Where an argument lies among the others.
#[derive(Clone, Copy)]
struct Argument {
    offset: usize,
    size: usize,
}

impl Argument {
    fn read(self, arguments: &[u8]) -> Result<u64> {
        let bytes = arguments.get(self.offset..self.offset + self.size);
        let bytes = bytes.ok_or_else(|| Error::new("it sends fewer arguments than the format needs"))?;
        Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

/// A width or a precision.
#[derive(Clone, Copy)]
enum Count {
    Given(c_int),
    From(Argument),
}

impl Count {
    fn value(self, arguments: &[u8]) -> Result<c_int> {
        match self {
            Self::Given(count) => Ok(count),
            Self::From(argument) => Ok(argument.read(arguments)? as c_int),
        }
    }
}

struct Conversion<'a> {
    flags: &'a [u8],
    width: Count,
    /// Negative if there is none.
    precision: Count,
    /// Of an integer.
    bits: u32,
    letter: u8,
    argument: Argument,
}

enum Piece<'a> {
    Text(&'a [u8]),
    Conversion(Conversion<'a>),
}

pub(super) struct Format<'a> {
    pieces: Vec<Piece<'a>>,
    pub(super) argument_bytes: usize,
    is_packed: bool,
}

fn until_zero(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn take_while<'a>(rest: &mut &'a [u8], is_wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| is_wanted(byte)).count());
    taken
}

fn skip(rest: &mut &[u8], prefix: &str) -> bool {
    rest.strip_prefix(prefix.as_bytes()).map(|after| *rest = after).is_some()
}

fn number(rest: &mut &[u8]) -> c_int {
    let digits = take_while(rest, u8::is_ascii_digit).iter();
    digits.fold(0, |number: c_int, digit| number.saturating_mul(10).saturating_add((digit - b'0').into()))
}

impl<'a> Format<'a> {
    pub(super) fn parse(text: &'a [u8], is_packed: bool) -> Result<Self> {
        let (mut format, mut rest) = (Self { pieces: Vec::new(), argument_bytes: 0, is_packed }, until_zero(text));
        while !rest.is_empty() {
            let start = rest;
            let piece = if rest.starts_with(b"%") {
                format.conversion(&mut rest).ok_or_else(|| {
                    let spelling = start[..start.len() - rest.len()].escape_ascii();
                    Error::new(format_args!("the conversion \"{spelling}\" is not supported"))
                })?
            } else {
                Piece::Text(take_while(&mut rest, |&byte| byte != b'%'))
            };
            format.pieces.push(piece);
        }
        Ok(format)
    }

    fn next_argument(&mut self, size: usize) -> Argument {
        let offset = if self.is_packed { self.argument_bytes } else { self.argument_bytes.next_multiple_of(size) };
        self.argument_bytes = offset + size;
        Argument { offset, size }
    }

    fn count(&mut self, rest: &mut &[u8]) -> Count {
        if skip(rest, "*") { Count::From(self.next_argument(size_of::<c_int>())) } else { Count::Given(number(rest)) }
    }

    /// What begins with a `%`. One that no conversion follows is text, as it is for LLVM and glibc. `None` for `%n`,
    /// wide characters, numbered arguments and glibc's other extensions.
    fn conversion(&mut self, rest: &mut &'a [u8]) -> Option<Piece<'a>> {
        let start = *rest;
        skip(rest, "%");
        let flags = take_while(rest, |byte| FLAGS.contains(byte));
        let width = self.count(rest);
        let precision = if skip(rest, ".") { self.count(rest) } else { Count::Given(-1) };
        let lengths = [("hh", 8), ("h", 16), ("ll", 64), ("l", 64), ("j", 64), ("z", 64), ("t", 64), ("L", 64)];
        let bits = if skip(rest, "wf") || skip(rest, "w") {
            Some(number(rest) as u32).filter(|bits| [8, 16, 32, 64].contains(bits))?
        } else {
            lengths.into_iter().find(|(length, _)| skip(rest, length)).map_or(32, |(_, bits)| bits)
        };
        let letter = rest.split_off_first().copied().unwrap_or(0);
        let size = match letter {
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'b' | b'B' => bits.max(32) as usize / 8,
            // A GPU's `long double` is a `double`.
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => 8,
            b'c' if bits == 32 => 4,
            b's' | b'p' if bits == 32 => 8,
            b'%' => return Some(Piece::Text(b"%")),
            _ if b"csp".contains(&letter) || UNSUPPORTED.contains(&letter) => return None,
            _ => return Some(Piece::Text(&start[..start.len() - rest.len()])),
        };
        Some(Piece::Conversion(Conversion {
            flags,
            width,
            precision,
            bits,
            letter,
            argument: self.next_argument(size),
        }))
    }

    /// The device addresses of the strings to print, in order, except null ones.
    pub(super) fn string_addresses(&self, arguments: &[u8]) -> Result<Vec<u64>> {
        let addresses = self.pieces.iter().filter_map(|piece| match piece {
            Piece::Conversion(Conversion { letter: b's', argument, .. }) => Some(argument.read(arguments)),
            _ => None,
        });
        addresses.filter(|address| !matches!(address, Ok(0))).collect()
    }

    /// The text to print. `strings` are the contents of `string_addresses`.
    pub(super) fn expand(&self, arguments: &[u8], strings: &[Vec<u8>]) -> Result<Vec<u8>> {
        let (mut text, mut strings) = (Vec::new(), strings.iter());
        for piece in &self.pieces {
            match piece {
                Piece::Text(literal) => text.extend(*literal),
                Piece::Conversion(conversion) => conversion.append(arguments, &mut strings, &mut text)?,
            }
        }
        Ok(text)
    }
}

impl Conversion<'_> {
    fn append(&self, arguments: &[u8], strings: &mut std::slice::Iter<'_, Vec<u8>>, text: &mut Vec<u8>) -> Result<()> {
        let (value, width) = (self.argument.read(arguments)?, self.width.value(arguments)?);
        let mut precision = self.precision.value(arguments)?;
        let mut string = &b"(null)"[..];
        if self.letter == b's' {
            string = (value != 0).then(|| strings.next()).flatten().map_or(string, |string| until_zero(string));
            precision = usize::try_from(precision).map_or(string.len(), |most| most.min(string.len())) as c_int;
        }
        bounded(width.unsigned_abs().max(precision.max(0) as u32).into())?;
        let is_integer = b"diouxXbB".contains(&self.letter);
        let mut format = vec![b'%'];
        format.extend(FLAGS.into_iter().filter(|flag| self.flags.contains(flag)));
        format.extend(if is_integer { &b"*.*ll"[..] } else { b"*.*" });
        format.extend([self.letter, 0]);
        let (format, unused_bits) = (format.as_ptr().cast::<c_char>(), 64 - self.bits);
        let print = |to: *mut u8, room: usize| {
            let (to, high) = (to.cast(), value << unused_bits);
            // SAFETY: `to` has `room` bytes. The format was written above, and takes two `int` and a value of the type
            // that each arm gives. The precision keeps the read of a string within it.
            unsafe {
                match self.letter {
                    b's' => libc::snprintf(to, room, format, width, precision, string.as_ptr()),
                    b'c' => libc::snprintf(to, room, format, width, -1, value as c_int),
                    b'p' => libc::snprintf(to, room, format, width, -1, value as *const u8),
                    b'd' | b'i' => libc::snprintf(to, room, format, width, precision, high as i64 >> unused_bits),
                    _ if is_integer => libc::snprintf(to, room, format, width, precision, high >> unused_bits),
                    _ => libc::snprintf(to, room, format, width, precision, f64::from_bits(value)),
                }
            }
        };
        let length = usize::try_from(print(ptr::null_mut(), 0)).map_err(|_| Error::new("the host is out of memory"))?;
        let (start, end) = (text.len(), bounded((text.len() + length) as u64)?);
        text.resize(end + 1, 0);
        print(text[start..].as_mut_ptr(), length + 1);
        text.truncate(end);
        Ok(())
    }
}
