//! The driver's events, and the plugin interface's.

use crate::{
    context::Handle,
    device::{Cuda, Pending},
    driver::{call, query},
    waiting::Waiting,
};
use cuda_driver_sys::CUevent_flags;
use omptarget_gpu::Driver;
use omptarget_sdk::{Events, Result, ffi};
use std::sync::atomic::{AtomicBool, Ordering};

/// Its context must be current.
#[derive(Debug, Clone, Copy)]
pub struct Event(pub(crate) Handle<ffi::CUevent_st>);

impl Event {
    pub(crate) fn new(waiting: Waiting) -> Result<Self> {
        let sleeps = if waiting == Waiting::Driver { 0 } else { CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 };
        // SAFETY: the call takes only its result.
        Ok(Self(Handle(unsafe { query!(cuEventCreate(_, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 | sleeps)) }?)))
    }

    /// No copy of the event is used afterwards.
    pub(crate) fn destroy(self) -> Result<()> {
        // SAFETY: the event is live, and the driver keeps it for as long as a stream waits on it.
        Ok(unsafe { call!(cuEventDestroy_v2(self.0.0)) }?)
    }

    pub(crate) fn wait(self) -> Result<()> {
        // SAFETY: the event is live.
        Ok(unsafe { call!(cuEventSynchronize(self.0.0)) }?)
    }
}

pub struct Marker {
    event: Event,
    /// Whether a kernel before it may print, so that a query does not do for a wait.
    follows_output: AtomicBool,
}

impl Events for Cuda {
    type Event = Marker;

    fn create_event(&self) -> Result<Marker> {
        self.context.enter()?;
        Ok(Marker { event: Event::new(self.context.waiting)?, follows_output: AtomicBool::new(false) })
    }

    fn record_event(&self, marker: &Marker, queue: &mut Pending) -> Result<()> {
        let own = self.queues.stream(queue)?;
        marker.follows_output.store(own.has_output.get(), Ordering::Relaxed);
        own.stream.mark(marker.event)
    }

    fn wait_event(&self, marker: &Marker, queue: &mut Pending) -> Result<()> {
        self.queues.stream(queue)?.stream.follow(marker.event)
    }

    fn sync_event(&self, marker: &Marker) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the event is live.
        let is_done = self.context.waiting.poll(|| unsafe { call!(cuEventQuery(marker.event.0.0)) })?;
        if is_done && !marker.follows_output.load(Ordering::Relaxed) { Ok(()) } else { marker.event.wait() }
    }

    fn destroy_event(&self, marker: Marker) -> Result<()> {
        self.context.release(|| marker.event.destroy())
    }
}
