//! Environment variables, read as people type them: letter case and surrounding spaces do not matter.

use crate::message;
use std::{env, ffi::OsString, ops::RangeInclusive};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value:?} is not valid: it accepts {accepts}")]
pub struct BadSetting {
    pub name: &'static str,
    pub value: String,
    pub accepts: String,
}

/// `None` stands for a variable that is unset or blank.
pub type Setting<T> = Result<Option<T>, BadSetting>;

/// The variable's exact value. A set-user-ID program gets none, because some variables load code or write files.
pub fn raw(name: &str) -> Option<OsString> {
    // SAFETY: it has no precondition.
    env::var_os(name).filter(|_| unsafe { libc::getauxval(libc::AT_SECURE) } == 0)
}

/// The variable's text without surrounding spaces.
pub fn text(name: &str) -> Option<String> {
    let value = raw(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// The form of an OpenMP variable that holds for a device: `NAME_DEV_n`, `NAME_DEV`, `NAME_ALL` or `NAME`, whichever is
/// set first. Without a device's number the first form is skipped.
pub fn for_device(name: &'static str, device: Option<i32>) -> &'static str {
    let numbered = device.map(|number| format!("{name}_DEV_{number}"));
    let mut forms = numbered.into_iter().chain([format!("{name}_DEV"), format!("{name}_ALL")]);
    // The leak is bounded, since a device reads its settings once.
    forms.find(|form| text(form).is_some()).map_or(name, |form| form.leak())
}

/// Reports a bad value, which then counts as unset.
pub fn or_warn<T>(setting: Setting<T>) -> Option<T> {
    setting.unwrap_or_else(|bad| {
        message::warning(format_args!("{bad}; it is ignored"));
        None
    })
}

/// `LIBOMPTARGET_DEBUG`, which is a switch or, as in LLVM, a level.
pub fn debug() -> Setting<bool> {
    const NAME: &str = "LIBOMPTARGET_DEBUG";
    number(NAME, 1..=u64::MAX).map(|level| level.map(|_| true)).or_else(|_| switch(NAME))
}

/// Reads a variable with `parse`, which gets its text in lower case.
pub fn read<T>(
    name: &'static str,
    accepts: impl FnOnce() -> String,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Setting<T> {
    let Some(value) = text(name) else { return Ok(None) };
    match parse(&value.to_lowercase()) {
        Some(parsed) => Ok(Some(parsed)),
        None => Err(BadSetting { name, value, accepts: accepts() }),
    }
}

pub fn switch(name: &'static str) -> Setting<bool> {
    read(name, || "1, true, on, yes, 0, false, off or no".into(), parse_switch)
}

pub fn number(name: &'static str, range: RangeInclusive<u64>) -> Setting<u64> {
    let accepts = || format!("a whole number from {} to {}", range.start(), range.end());
    read(name, accepts, |text| parse_number(text).filter(|number| range.contains(number)))
}

pub fn bytes(name: &'static str) -> Setting<u64> {
    read(name, || "a number of bytes, which K, M or G may follow".into(), parse_bytes)
}

/// The text is in lower case.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn parse_bytes(text: &str) -> Option<u64> {
    parse_number(text).or_else(|| {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let shift = match unit.trim_start() {
            "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            _ => return None,
        };
        digits.parse::<u64>().ok()?.checked_mul(1 << shift)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_and_refuse_the_rest() {
        for (text, size) in
            [("0", 0), ("0x1b", 27), ("12 b", 12), ("3k", 3 << 10), ("8 mib", 8 << 20), ("2gb", 2 << 30)]
        {
            assert_eq!(parse_bytes(text), Some(size), "{text}");
        }
        for text in ["-1", "1.5m", "m", "4 pages", "99999999999999999g"] {
            assert_eq!(parse_bytes(text), None, "{text}");
        }
    }
}
