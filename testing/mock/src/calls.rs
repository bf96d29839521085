//! Counts the calls that the core makes, and fails the one that a test chose.

use omptarget_sdk::{Error, Result, support::setting};
use std::{
    ffi::{CString, c_char},
    sync::{Mutex, MutexGuard},
};

struct Calls {
    counts: Vec<(&'static str, u64)>,
    plan: Option<Plan>,
    hook: Hook,
}

pub type Hook = Option<extern "C" fn(call: *const c_char)>;

/// The failure to come.
struct Plan {
    /// Empty for any call on a device.
    call: String,
    /// 1: the next such call.
    countdown: u64,
}

static CALLS: Mutex<Calls> = Mutex::new(Calls { counts: Vec::new(), plan: None, hook: None });

fn calls() -> MutexGuard<'static, Calls> {
    CALLS.lock().expect("a panic aborts")
}

/// Reads `MOCK_FAIL`: `N` for the Nth call on a device, or `NAME:N` for the Nth call of one name.
pub fn plan_from_environment() -> Result<()> {
    let parse = |text: &str| {
        let (call, number) = text.split_once(':').unwrap_or(("", text));
        Some((call.to_owned(), setting::parse_number(number)?))
    };
    if let Some((call, number)) = setting::read("MOCK_FAIL", || "N or NAME:N".into(), parse)? {
        plan(call, number);
    }
    Ok(())
}

/// Replaces the plan; a countdown of 0 only cancels it. Gives whether the last plan was still waiting.
pub fn plan(call: String, countdown: u64) -> bool {
    std::mem::replace(&mut calls().plan, (countdown > 0).then_some(Plan { call, countdown })).is_some()
}

pub fn set_hook(hook: Hook) {
    calls().hook = hook;
}

pub fn count(call: &str) -> u64 {
    calls().counts.iter().find(|(name, _)| *name == call).map_or(0, |(_, count)| *count)
}

/// Notes a call on a device, which may be the one to fail.
pub fn enter(call: &'static str) -> Result<()> {
    note(call, true)
}

/// The same for a call that finds or describes the devices. It fails only if the plan names it.
pub fn enter_early(call: &'static str) -> Result<()> {
    note(call, false)
}

/// Counts a copy whose host side is none of the device's blocks, as the call `pageable`.
pub fn note_pageable() {
    drop(note("pageable", false));
}

fn note(call: &'static str, on_device: bool) -> Result<()> {
    let hook = calls().hook;
    hook.inspect(|hook| hook(CString::new(call).expect("a method's name").as_ptr()));
    let mut calls = calls();
    match calls.counts.iter_mut().find(|(name, _)| *name == call) {
        Some((_, count)) => *count += 1,
        None => calls.counts.push((call, 1)),
    }
    let is_due = |plan: &mut Plan| {
        plan.countdown -= u64::from(plan.call == call || (on_device && plan.call.is_empty()));
        plan.countdown == 0
    };
    if calls.plan.take_if(is_due).is_none() {
        return Ok(());
    }
    // The core may recover without a word, and a test must still know that the failure came.
    eprintln!("mock: {call} fails");
    Err(Error::new(format_args!("injected failure in {call}")))
}
