//! The plugin interface's events. They take no signal or packet of their own.

use crate::{
    device::{AmdGpu, Pending},
    stream::Point,
};
use omptarget_gpu::Driver;
use omptarget_sdk::{Events, Result, support::lock::Lock};

#[derive(Default)]
pub struct Event(Lock<Option<Point>>);

impl Events for AmdGpu {
    type Event = Event;

    fn create_event(&self) -> Result<Event> {
        Ok(Event::default())
    }

    fn record_event(&self, event: &Event, queue: &mut Pending) -> Result<()> {
        let end = self.queues.stream(queue)?.end();
        *event.0.lock() = end;
        Ok(())
    }

    /// The host waits. If the GPU did, the event's stream could not tell when it may use that signal again.
    fn wait_event(&self, event: &Event, _queue: &mut Pending) -> Result<()> {
        self.sync_event(event)
    }

    fn sync_event(&self, event: &Event) -> Result<()> {
        self.context.enter()?;
        let point = event.0.lock().clone();
        point.map_or(Ok(()), |point| point.wait())
    }

    fn destroy_event(&self, _event: Event) -> Result<()> {
        Ok(())
    }
}
