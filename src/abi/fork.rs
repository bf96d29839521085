//! `fork`: no lock is taken when the child starts, and it forgets what the other threads were doing.

use crate::{
    device::{device_table, registry},
    events, exec,
};
use omptarget_support::lock::Lock;
use std::{any::Any, mem};

pub fn watch() {
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child)) };
}

/// The guards of every lock, from before `fork` until after it.
struct Frozen(Vec<Box<dyn Any>>);

// SAFETY: the forking thread takes the guards and drops them.
unsafe impl Send for Frozen {}

static FROZEN: Lock<Frozen> = Lock::new(Frozen(Vec::new()));

/// Takes the locks in the order in which other threads nest them.
extern "C" fn before_fork() {
    let mut guards: Vec<Box<dyn Any>> = vec![Box::new(device_table::freeze())];
    let devices: Vec<_> = device_table::started().collect();
    guards.extend(devices.iter().map(|device| device.freeze_table()));
    guards.extend(devices.iter().map(|device| device.freeze_pools()));
    guards.push(Box::new((registry::freeze(), exec::freeze_workspaces(), events::ompt::freeze())));
    FROZEN.lock().0 = guards;
}

extern "C" fn after_fork_in_parent() {
    let guards = mem::take(&mut FROZEN.lock().0);
    drop(guards);
}

extern "C" fn after_fork_in_child() {
    after_fork_in_parent();
    device_table::started().for_each(|device| device.resume_in_child());
    super::undeferred::forget_other_threads();
    super::nowait::forget_other_threads();
    events::emit(|| events::Event::Forked);
}
