//! The plugin interface's events. Each shares the signal of the command that it follows.

use crate::{
    device::{AmdGpu, Pending},
    signal::Signal,
};
use omptarget_gpu::Driver;
use omptarget_sdk::{Events, Result, support::lock::Lock};
use std::sync::Arc;

#[derive(Default)]
pub struct Event(Lock<Option<Arc<Signal>>>);

impl Event {
    fn signal(&self) -> Option<Arc<Signal>> {
        self.0.lock().clone()
    }
}

impl Events for AmdGpu {
    type Event = Event;

    fn create_event(&self) -> Result<Event> {
        Ok(Event::default())
    }

    fn record_event(&self, event: &Event, queue: &mut Pending) -> Result<()> {
        let end = self.queues.stream(queue)?.0.borrow_mut().end()?.cloned();
        *event.0.lock() = end;
        Ok(())
    }

    fn wait_event(&self, event: &Event, queue: &mut Pending) -> Result<()> {
        event.signal().map_or(Ok(()), |signal| self.queues.stream(queue)?.0.borrow_mut().follow(signal))
    }

    fn sync_event(&self, event: &Event) -> Result<()> {
        self.context.enter()?;
        event.signal().map_or(Ok(()), |signal| signal.wait())
    }

    fn destroy_event(&self, _event: Event) -> Result<()> {
        Ok(())
    }
}
