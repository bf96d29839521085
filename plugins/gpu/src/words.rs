//! Texts that every GPU plugin gives the user.

use omptarget_sdk::Error;
use std::{error, fmt::Display};

/// The prefix, and the UUID in its usual five groups.
pub fn uid(prefix: &str, uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [prefix, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// The error's source has the dynamic loader's own words.
pub fn cannot_open(library: &str, error: &dyn error::Error) -> Error {
    Error::new(format_args!("{library} cannot be opened: {}", error.source().unwrap_or(error)))
}

pub fn damaged(cause: impl Display) -> Error {
    Error::new(format_args!("the image is damaged: {cause}"))
}
