//! Work that is put off until something waits for it: the queue's owner, or an event.

use crate::{
    calls::enter,
    device::{MockDevice, count_objects},
};
use omptarget_sdk::{Error, Events, Queue, Result};
use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard},
};

/// How often a queue says that it is busy, before it is done.
const BUSY_POLLS: u32 = 3;

#[derive(Default)]
struct Work {
    steps: VecDeque<Box<dyn FnOnce() -> Result<()> + Send>>,
    queued: usize,
    done: usize,
    is_running: bool,
    failure: Option<String>,
    polls: u32,
}

#[derive(Default, Clone)]
pub struct Pending(Arc<(Mutex<Work>, Condvar)>);

impl Pending {
    fn of(queue: &mut Queue<MockDevice>) -> &Self {
        queue.get_or_insert_with(|| {
            count_objects(1);
            Box::default()
        })
    }

    fn work(&self) -> MutexGuard<'_, Work> {
        self.0.0.lock().expect("a panic aborts")
    }

    /// Runs steps until `count` have run in all, or none is left. If one fails, the rest are lost. A thread that needs
    /// only the first steps does not wait for another that runs later ones.
    pub fn run_until(&self, count: usize) -> Result<()> {
        let mut work = self.work();
        while work.done < count.min(work.queued) && work.failure.is_none() {
            if work.is_running {
                work = self.0.1.wait(work).expect("a panic aborts");
                continue;
            }
            let step = work.steps.pop_front().expect("some are not done");
            work.is_running = true;
            drop(work);
            let failure = step().err().map(|error| error.to_string());
            work = self.work();
            (work.is_running, work.done, work.failure) = (false, work.done + 1, failure);
            self.0.1.notify_all();
        }
        work.failure.as_ref().map_or(Ok(()), |failure| Err(Error::new(failure)))
    }

    pub fn is_done(&self) -> bool {
        let mut work = self.work();
        work.polls += 1;
        work.polls > BUSY_POLLS
    }
}

pub fn defer(queue: &mut Queue<MockDevice>, step: impl FnOnce() -> Result<()> + Send + 'static) {
    let mut work = Pending::of(queue).work();
    work.steps.push_back(Box::new(step));
    work.queued += 1;
}

/// A queue, and how many of its steps come before the event.
#[derive(Default)]
pub struct Event(Mutex<(Pending, usize)>);

impl Event {
    fn point(&self) -> MutexGuard<'_, (Pending, usize)> {
        self.0.lock().expect("a panic aborts")
    }

    fn reach(&self) -> Result<()> {
        let (pending, count) = self.point().clone();
        pending.run_until(count)
    }
}

impl Events for MockDevice {
    type Event = Event;

    fn create_event(&self) -> Result<Event> {
        enter("create_event")?;
        count_objects(1);
        Ok(Event::default())
    }

    fn record_event(&self, event: &Event, queue: &mut Queue<Self>) -> Result<()> {
        enter("record_event")?;
        let pending = Pending::of(queue);
        *event.point() = (pending.clone(), pending.work().queued);
        Ok(())
    }

    fn wait_event(&self, event: &Event, queue: &mut Queue<Self>) -> Result<()> {
        let (pending, count) = event.point().clone();
        enter("wait_event").map(|()| defer(queue, move || pending.run_until(count)))
    }

    fn sync_event(&self, event: &Event) -> Result<()> {
        enter("sync_event").and_then(|()| event.reach())
    }

    fn destroy_event(&self, _event: Event) -> Result<()> {
        count_objects(-1);
        enter("destroy_event")
    }
}
