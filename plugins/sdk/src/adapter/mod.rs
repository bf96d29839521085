//! The bodies of the exported functions: each method has the name and the C signature of one `__tgt_rtl_` function.
//!
//! The safety contract of every `unsafe` method is that function's entry in `ffi/omptarget_plugin.h`.
#![allow(clippy::missing_safety_doc, clippy::too_many_arguments, reason = "the C header fixes contract and signature")]

mod discovery;
mod groups;
mod images;
mod work;

use crate::{Device, Error, Identity, Plugin, Queue, Result, ffi};
use once_cell::sync::OnceCell;
use std::sync::atomic::AtomicU32;

/// One plugin's state in a process.
pub struct Adapter<P: Plugin> {
    found: OnceCell<Result<Found<P>>>,
    requires: AtomicU32,
}

struct Found<P: Plugin> {
    plugin: P,
    slots: Box<[Slot<P::Device>]>,
}

struct Slot<D> {
    identity: OnceCell<Identity>,
    device: OnceCell<D>,
}

impl<P: Plugin> Adapter<P> {
    #[allow(clippy::new_without_default, reason = "only a static is ever made")]
    pub const fn new() -> Self {
        Self { found: OnceCell::new(), requires: AtomicU32::new(0) }
    }

    fn found(&self) -> Result<&Found<P>> {
        let discover = || {
            let plugin = P::discover()?;
            let slots = (0..plugin.device_count()).map(|_| Slot { identity: OnceCell::new(), device: OnceCell::new() });
            Ok(Found { slots: slots.collect(), plugin })
        };
        self.found.get_or_init(discover).as_ref().map_err(Error::clone)
    }

    /// The plugin, and `device` as an index that it has.
    fn checked(&self, device: i32) -> Result<(&Found<P>, usize)> {
        let found = self.found()?;
        match usize::try_from(device) {
            Ok(index) if index < found.slots.len() => Ok((found, index)),
            _ => Err(Error::new(format_args!("the plugin has no device {device}"))),
        }
    }

    #[inline]
    fn device(&self, device: i32) -> Result<&P::Device> {
        let started = || self.found.get()?.as_ref().ok()?.slots.get(device as usize)?.device.get();
        started().ok_or_else(|| not_started(device))
    }

    /// Runs `work` on a started device, and gives its status.
    #[inline]
    fn on(&self, device: i32, work: impl FnOnce(&P::Device) -> Result<()>) -> i32 {
        status(self.device(device).and_then(work))
    }

    /// The same with the caller's queue, which is null or was set by this adapter.
    #[inline(always)]
    unsafe fn queued(
        &self,
        device: i32,
        info: *mut ffi::__tgt_async_info,
        work: impl FnOnce(&P::Device, &mut Queue<P::Device>) -> Result<()>,
    ) -> i32 {
        // SAFETY: `Option<Box<T>>` is a nullable pointer, like the structure's one field, and one thread uses it.
        let queue = unsafe { &mut *info.cast::<Queue<P::Device>>() };
        match self.device(device) {
            Ok(device) => status(work(device, queue)),
            Err(error) => status(Err(error)),
        }
    }

    /// Makes a blocking call out of a queued one.
    fn blocking(&self, device: i32, enqueue: impl FnOnce(*mut ffi::__tgt_async_info) -> i32) -> i32 {
        let mut info = ffi::__tgt_async_info::default();
        let enqueued = enqueue(&mut info);
        let wait = |device: &P::Device, queue: &mut Queue<P::Device>| {
            let waited = queue.take().map_or(Ok(()), |work| device.synchronize(work));
            // `last_error` keeps the first cause.
            if enqueued == ffi::TGT_SUCCESS { waited } else { Ok(()) }
        };
        // SAFETY: only this adapter has set the queue.
        enqueued.min(unsafe { self.queued(device, &mut info, wait) })
    }
}

#[cold]
#[inline(never)]
fn not_started(device: i32) -> Error {
    Error::new(format_args!("the plugin's device {device} has not been started"))
}

/// The value, or `failure` with the cause kept for `last_error`.
#[inline]
fn or_remember<T>(result: Result<T>, failure: T) -> T {
    result.unwrap_or_else(|error| {
        error.remember();
        failure
    })
}

#[inline]
fn status(result: Result<()>) -> i32 {
    or_remember(result.map(|()| ffi::TGT_SUCCESS), ffi::TGT_FAILURE)
}
