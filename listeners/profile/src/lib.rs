//! The profiler: the listener that `LIBOMPTARGET_PROFILE` loads. `omptarget profile` prints what it writes.

mod clock;
mod contents;
mod index;
mod output;
mod recorder;
mod repeats;
mod state;
mod timeline;
mod totals;
mod usage;

use omptarget_listener::{Event, EventKind, Listener, Runtime, export_listener};
use output::Output;
use recorder::Recorder;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A forked child gets a new recorder, since another of the parent's threads may have held the old one's lock.
struct Profiler(AtomicPtr<Recorder>);

export_listener!(Profiler);

impl Listener for Profiler {
    fn start(runtime: &'static Runtime) -> Option<Self> {
        let output = Output::from_environment()?;
        let log = output.begin().inspect_err(|error| output.warn(error)).ok()?;
        Some(Self(AtomicPtr::new(Box::into_raw(Box::new(Recorder::new(runtime, output, Some(log)))))))
    }

    fn on_event(&'static self, event: &Event<'_>) {
        // SAFETY: the pointer always comes from a box, which is never freed.
        let recorder = unsafe { &*self.0.load(Ordering::Acquire) };
        if let EventKind::Forked = event.kind {
            // Most children only call `exec`, so their files begin with their first work.
            let new = Recorder::new(recorder.runtime, recorder.output.for_forked_child(), None);
            self.0.store(Box::into_raw(Box::new(new)), Ordering::Release);
            recorder::forget_thread();
        } else {
            recorder.on_event(event);
        }
    }
}
