//! Bytes for the checks to move and compare.

use anyhow::{Result, bail};
use std::ffi::c_void;

pub fn source(bytes: &[u8]) -> *mut c_void {
    bytes.as_ptr().cast_mut().cast()
}

pub fn target(bytes: &mut [u8]) -> *mut c_void {
    bytes.as_mut_ptr().cast()
}

/// The same for the same arguments.
pub fn noise(size: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn plus(bytes: &[u8], amount: u8) -> Vec<u8> {
    bytes.iter().map(|byte| byte.wrapping_add(amount)).collect()
}

pub fn ensure_same(found: &[u8], expected: &[u8]) -> Result<()> {
    assert_eq!(found.len(), expected.len());
    match found.iter().zip(expected).position(|(found, expected)| found != expected) {
        Some(at) => bail!("byte {at} of {} is {:#x}, not {:#x}", found.len(), found[at], expected[at]),
        None => Ok(()),
    }
}
