//! The profiler: the listener that `LIBOMPTARGET_PROFILE` loads. `omptarget profile` prints what it writes.

mod books;
mod contents;
mod ledger;
mod output;
mod recorder;
mod repeats;
mod timeline;
mod usage;

use omptarget_listener::{Event, Listener, Runtime, What, export_listener};
use output::Output;
use recorder::Recorder;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A forked child gets a new recorder, since a thread that it lacks may hold the parent's lock. None is ever freed.
struct Profiler(AtomicPtr<Recorder>);

export_listener!(Profiler);

fn new_recorder(runtime: &'static Runtime, output: Output) -> *mut Recorder {
    Box::into_raw(Box::new(Recorder::new(runtime, output)))
}

impl Listener for Profiler {
    fn start(runtime: &'static Runtime) -> Option<Self> {
        Some(Self(AtomicPtr::new(new_recorder(runtime, Output::from_environment()?))))
    }

    fn hear(&'static self, event: &Event<'_>) {
        // SAFETY: the pointer is a leaked box's.
        let recorder = unsafe { &*self.0.load(Ordering::Acquire) };
        if let What::Forked = event.what {
            self.0.store(new_recorder(recorder.runtime, recorder.output.for_forked_child()), Ordering::Release);
            recorder::forget_thread();
        } else {
            recorder.hear(event);
        }
    }
}
