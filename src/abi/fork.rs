//! `fork`.
//!
//! The forking thread first finishes what run-ahead has left queued. It waits until no other thread is opening a plugin,
//! starting a device, or loading an image (`base::fork`). Then it takes every lock of the core, so the child finds each
//! structure whole. The child forgets the constructs that other threads were in. It keeps the devices whose state is the
//! process's memory, and refuses the rest.
//!
//! If the wait times out, the child loads an unfinished image again. After an unfinished start it starts no device.

use super::{nowait, ompt, undeferred};
use crate::{
    base::fork,
    device::{device_table, registry},
    events::{self, Event},
    exec,
};
use omptarget_support::objects;
use std::{any::Any, cell::Cell, mem::ManuallyDrop};

/// It may be called twice. Only the first handler to run then acts.
pub fn watch() {
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(lock_all), Some(unlock_all), Some(resume_in_child)) };
}

thread_local! {
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
    /// It has no destructor, since registering one takes the loader's lock.
    static GUARDS: Cell<ManuallyDrop<Vec<Box<dyn Any>>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

/// Takes the locks in the order in which other threads nest them.
extern "C" fn lock_all() {
    if IS_FORKING.replace(true) {
        return;
    }
    device_table::started().for_each(|device| device.finish_backlog());
    let mut guards: Vec<Box<dyn Any>> = vec![Box::new((fork::freeze(), device_table::freeze()))];
    let devices: Vec<_> = device_table::started().collect();
    guards.extend(devices.iter().map(|device| device.freeze()));
    guards.extend(devices.iter().map(|device| device.freeze_pools()));
    guards.push(Box::new((registry::freeze(), exec::freeze_workspaces(), exec::interop::freeze(), ompt::freeze())));
    guards.push(Box::new(objects::freeze()));
    GUARDS.set(ManuallyDrop::new(guards));
}

extern "C" fn unlock_all() {
    IS_FORKING.set(false);
    drop(ManuallyDrop::into_inner(GUARDS.take()));
}

extern "C" fn resume_in_child() {
    if !IS_FORKING.get() {
        return;
    }
    unlock_all();
    fork::resume_in_child();
    device_table::started().for_each(|device| device.resume_in_child());
    undeferred::forget_other_threads();
    nowait::forget_other_threads();
    events::emit(|| Event::Forked);
}
