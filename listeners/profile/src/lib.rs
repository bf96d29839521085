//! The profiler: the listener that `LIBOMPTARGET_PROFILE` loads. `omptarget profile` prints what it writes.

mod contents;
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

fn new_recorder(runtime: &'static Runtime, output: Output) -> *mut Recorder {
    Box::into_raw(Box::new(Recorder::new(runtime, output)))
}

impl Listener for Profiler {
    fn start(runtime: &'static Runtime) -> Option<Self> {
        Some(Self(AtomicPtr::new(new_recorder(runtime, Output::from_environment()?))))
    }

    fn on_event(&'static self, event: &Event<'_>) {
        // SAFETY: the pointer always comes from `new_recorder`, and is never freed.
        let recorder = unsafe { &*self.0.load(Ordering::Acquire) };
        if let EventKind::Forked = event.kind {
            self.0.store(new_recorder(recorder.runtime, recorder.output.for_forked_child()), Ordering::Release);
            recorder::forget_thread();
        } else {
            recorder.on_event(event);
        }
    }
}
