//! A device's part of run-ahead: the work that nobody has waited for, and the memory that the host can see.
//!
//! `exec/run_ahead.rs` decides which constructs may return early. Whatever else could see their effects first calls
//! `finish_backlog`.

mod addresses;
mod backlog;
mod submission;
mod visibility;

pub use addresses::Addresses;
pub use backlog::{Launched, Queue};
pub use submission::{Shared, Submission};
pub use visibility::{GLOBALS, Visibility};

use super::{
    Device,
    plugin::{Driver, Properties},
    transfer::{Mover, Transfers},
};
use crate::{
    base::{Result, RunAhead, SETTINGS, fatal},
    events,
    map::{Mapping, Origin, Storage},
};
use omptarget_support::message;
use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

pub const LATE_FAULT: &str = "failure of work that the program has not waited for";

/// Far longer than another thread keeps the lock to queue a construct.
const LOCK_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Tracker {
    pub shared: Shared<Transfers>,
    is_complete: AtomicBool,
    /// Exit has interrupted the thread that has the lock of `shared`.
    is_abandoned: AtomicBool,
    has_nodes: AtomicBool,
}

impl Tracker {
    pub(super) fn new(number: i32, driver: &Driver, properties: &Properties) -> Self {
        let is_wanted = SETTINGS.run_ahead != RunAhead::Off && !properties.uses_host_cores;
        let may_append = is_wanted && driver.allows_run_ahead();
        if is_wanted && !may_append {
            let plugin = &driver.plugin.name;
            message::warning(format_args!(
                "LIBOMPTARGET_RUN_AHEAD is ignored on device {number}: plugin {plugin} does not support it"
            ));
        }
        let is_complete = may_append || events::listeners::counts_waits();
        let shared = Shared::new(may_append, SETTINGS.run_ahead != RunAhead::All);
        Self { shared, is_complete: is_complete.into(), is_abandoned: false.into(), has_nodes: is_complete.into() }
    }

    /// Whether every construct goes through `exec/run_ahead.rs`, and all storage is a node. Else only exposed storage is.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn has_nodes(&self) -> bool {
        self.has_nodes.load(Ordering::Relaxed)
    }

    /// Splits storage that has ended into what no other library can be using, and the rest.
    pub(super) fn forget(&self, storage: impl Iterator<Item = Storage>) -> (Vec<Storage>, Vec<Storage>) {
        let visibility = &mut self.shared.lock().visibility;
        storage.partition(|storage| !visibility.remove(storage.device))
    }
}

impl Device {
    /// The program has gone on as if the backlog had worked, so a failure ends it.
    fn wait_or_abort(&self, wait: impl FnOnce(&mut Submission<'_, Transfers>, &mut Mover<'_>) -> Result<()>) {
        let mover =
            &mut Mover { device: self.started(), state: &mut Transfers::default(), arena: 0, is_deferred: false };
        if let Err(error) = wait(&mut Submission::new(&self.tracker().shared), mover) {
            message::print("error", error);
            fatal(1, LATE_FAULT);
        }
    }

    /// Waits for all that constructs have left queued.
    pub fn finish_backlog(&self) {
        if self.tracker().is_complete() && self.is_usable() {
            self.wait_or_abort(|submission, mover| submission.run(mover, |_| Ok(())));
        }
    }

    /// From now on each construct waits. With `is_interrupted`, this thread has left the runtime's work for good, as
    /// when a signal handler calls `exit`, and may still have the lock.
    pub fn end_run_ahead(&self, is_interrupted: bool) {
        let tracker = self.tracker();
        let state = if is_interrupted { tracker.shared.lock_within(LOCK_TIMEOUT) } else { Some(tracker.shared.lock()) };
        if let Some(mut state) = state {
            state.may_append = false;
            drop(state);
            return self.finish_backlog();
        }
        tracker.is_abandoned.store(true, Ordering::Relaxed);
        tracker.is_complete.store(false, Ordering::Relaxed);
        tracker.has_nodes.store(false, Ordering::Relaxed);
        // The backlog's queue is out of reach, but the device can still finish it.
        if self.is_usable()
            && let Err(error) = self.driver().synchronize_device()
        {
            message::print("error", error);
        }
    }

    /// The program is about to be given an address in this mapping, and may pass it to another library.
    pub fn expose(&self, mapping: &Mapping) {
        let tracker = self.tracker();
        if !tracker.is_complete() {
            if !self.driver().can_synchronize_device()
                || !mapping.is_pooled()
                || tracker.is_abandoned.load(Ordering::Relaxed)
            {
                return;
            }
            tracker.has_nodes.store(true, Ordering::Relaxed);
            let visibility = &mut tracker.shared.lock().visibility;
            if visibility.containing(mapping.device).is_none() {
                visibility.add(mapping.device_range());
            }
            if mapping.has_attachments() {
                visibility.set_opaque(mapping.device);
            }
        }
        match mapping.origin {
            // The program has had that block's address all along.
            Origin::Association => self.finish_backlog(),
            _ => self.wait_or_abort(|submission, mover| submission.expose(mover, &[mapping.device])),
        }
    }

    /// An image's variables come or go.
    pub(super) fn track_variables(&self, variables: &[Mapping], are_loaded: bool) {
        if self.tracker().is_complete() {
            let visibility = &mut self.tracker().shared.lock().visibility;
            for variable in variables {
                visibility.remove(variable.device);
                if are_loaded {
                    visibility.add(variable.device_range());
                    visibility.link(GLOBALS, variable.device);
                }
            }
        }
    }
}
