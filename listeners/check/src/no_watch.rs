//! Stands in for `watch` on processors other than x86-64.

use crate::{
    checker::Checker,
    issue::{Issue, Limit},
    tracker::Tracker,
};
use std::{ffi::c_void, ops::Range};

pub fn start(_runtime: usize) {}

pub fn enter_runtime() {}

pub fn leave_runtime(_: &Checker) {}

pub fn release(_: &Tracker, _: Range<usize>) {}

pub fn after_fork() {}

pub fn end_program(checker: &Checker) {
    checker.report(Issue::Limited(Limit::NoHostWatch));
}

/// # Safety
/// It has no precondition here.
pub unsafe fn on_signal(_: &Checker, _: i32, _: &libc::siginfo_t, _: *mut c_void) -> bool {
    false
}
