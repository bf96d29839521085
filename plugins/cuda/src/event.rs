//! The driver's events, which are the plugin interface's too.

use crate::{
    context::Handle,
    device::{Cuda, Pending},
    driver::{call, query},
};
use cuda_driver_sys::CUevent_flags;
use omptarget_gpu::Driver;
use omptarget_sdk::{Events, Result, ffi};

/// Its context must be current.
#[derive(Debug, Clone, Copy)]
pub struct Event(pub(crate) Handle<ffi::CUevent_st>);

impl Event {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: the call takes only its result.
        Ok(Self(Handle(unsafe { query!(cuEventCreate(_, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }?)))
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

impl Events for Cuda {
    type Event = Event;

    fn create_event(&self) -> Result<Event> {
        self.context.enter()?;
        Event::new()
    }

    fn record_event(&self, event: &Event, queue: &mut Pending) -> Result<()> {
        self.queues.stream(queue)?.mark(*event)
    }

    fn wait_event(&self, event: &Event, queue: &mut Pending) -> Result<()> {
        self.queues.stream(queue)?.follow(*event)
    }

    fn sync_event(&self, event: &Event) -> Result<()> {
        self.context.enter()?;
        event.wait()
    }

    fn destroy_event(&self, event: Event) -> Result<()> {
        self.context.release(|| event.destroy())
    }
}
