//! The C entry points. Each decodes its arguments, makes one call, and turns an error into the C convention.
//!
//! The safety contract of each is the ABI that compilers and the OpenMP specification give it.
#![allow(clippy::too_many_arguments, reason = "the ABI fixes the signatures")]

mod constructs;
mod device_side;
mod devices;
mod interop;
mod kernel_language;
mod lifecycle;
mod memory;
mod transfers;

use crate::{base::Result, events::Caller, exec::Report};

mod signatures {
    use super::{
        constructs::*, device_side::*, devices::*, interop::*, kernel_language::*, lifecycle::*, memory::*,
        transfers::*,
    };
    omptarget_ffi::check_entry_points!();
}

const SUCCESS: i32 = 0;
const FAILURE: i32 = -1;

/// Runs a routine. If it fails, the user is told why and the program gets `failure`.
#[inline]
fn routine<T>(name: &'static str, failure: T, work: impl FnOnce(Caller) -> Result<T>) -> T {
    let caller = Caller { routine: Some(name), ..Caller::default() };
    work(caller).unwrap_or_else(|error| {
        error.report(caller);
        failure
    })
}

/// The same for a routine that returns only a status.
#[inline]
fn status(name: &'static str, work: impl FnOnce(Caller) -> Result<()>) -> i32 {
    routine(name, FAILURE, |caller| work(caller).map(|()| SUCCESS))
}
