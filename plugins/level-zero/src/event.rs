//! The driver's events. Pools are costly to make, so events are created in batches, and are reset rather than
//! destroyed.

use crate::{
    api::*,
    card::{Card, Pending},
    device::Device,
};
use omptarget_sdk::{Events, Result};
use std::{
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

const POOL_EVENTS: usize = 64;
/// A wait that has begun to sleep adds at most this fraction to its own length, and at most `LONGEST_NAP`.
const NAPS_PER_WAIT: u32 = 32;
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// Intel's driver takes a timeout of 0 for a query, and then prints no output.
const SHORTEST_TIMEOUT: Duration = Duration::from_micros(1);

/// Which devices can signal or wait for an event.
#[derive(PartialEq, Eq)]
pub enum EventScope {
    OwnDevice,
    AllDevices,
}

impl Card {
    pub fn new_events(&self, reach: EventScope) -> Result<Vec<ze_event_handle_t>> {
        let (flags, count) = (ZE_EVENT_POOL_FLAG_HOST_VISIBLE, POOL_EVENTS as u32);
        let description = tagged!(ze_event_pool_desc_t, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, flags: flags, count: count);
        let mut own = self.hardware.handle;
        let (device_count, devices) =
            if reach == EventScope::OwnDevice { (1, &raw mut own) } else { (0, ptr::null_mut()) };
        // SAFETY: the handles are of one driver, and the pointers are null or to locals.
        let pool =
            output(|out| unsafe { ze!(zeEventPoolCreate(self.context, &description, device_count, devices, out)) })?;
        let create = |index| {
            // The widest scope: the other engine, a peer or the host reads what the command wrote.
            let scope = ZE_EVENT_SCOPE_FLAG_HOST;
            let description =
                tagged!(ze_event_desc_t, ZE_STRUCTURE_TYPE_EVENT_DESC, index: index, signal: scope, wait: scope);
            // SAFETY: no other thread has the pool, and no event has this index.
            output(|out| unsafe { ze!(zeEventCreate(pool, &description, out)) })
        };
        Ok((0..count).map(create).collect::<Status<_>>()?)
    }

    /// The event has been given to a command to signal, and is not reset during the call.
    #[inline]
    pub fn wait_for(&self, event: ze_event_handle_t) -> Result<()> {
        // SAFETY: events are never destroyed.
        let spin = |nanoseconds| unsafe { ze!(zeEventHostSynchronize(event, nanoseconds)) };
        let timeout = |limit: Duration| limit.max(SHORTEST_TIMEOUT).as_nanos() as u64;
        let (mut status, mut began) = (spin(self.spin.map_or(FOREVER, timeout)), None);
        // The driver's own wait never sleeps.
        while status.is_err_and(|failure| failure.code == ZE_RESULT_NOT_READY) {
            thread::sleep(LONGEST_NAP.min(began.get_or_insert_with(Instant::now).elapsed() / NAPS_PER_WAIT));
            status = spin(timeout(Duration::ZERO));
        }
        self.check_wait(status)
    }
}

/// One recording of an event of the plugin interface. The queues that signal or await it keep it until they are past
/// it, so that it is never reset under them.
pub struct Signal {
    pub handle: ze_event_handle_t,
    card: &'static Card,
    spare: Signals,
    has_passed: AtomicBool,
}

impl Signal {
    /// Whether a thread has waited for it.
    pub fn has_passed(&self) -> bool {
        self.has_passed.load(Ordering::Acquire)
    }
}

/// A device's driver events that no [`Signal`] has.
#[derive(Default, Clone)]
pub struct Signals(Arc<Mutex<Vec<ze_event_handle_t>>>);

impl Signals {
    fn take(&self, card: &'static Card) -> Result<Arc<Signal>> {
        let mut spare = self.0.lock().unwrap();
        loop {
            match spare.pop() {
                Some(handle) => {
                    return Ok(Arc::new(Signal { handle, card, spare: self.clone(), has_passed: false.into() }));
                }
                None => *spare = card.new_events(EventScope::AllDevices)?,
            }
        }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        // SAFETY: no pending command uses the event, since a stream holds the signal until it is past it.
        if releases_objects() && unsafe { ze!(zeEventHostReset(self.handle)) }.is_ok() {
            self.spare.0.lock().unwrap().push(self.handle);
        }
    }
}

impl Events for Device {
    /// The latest recording. A driver's event cannot be recorded again while a command waits for it.
    type Event = Mutex<Option<Arc<Signal>>>;

    fn create_event(&self) -> Result<Self::Event> {
        Ok(Mutex::default())
    }

    fn record_event(&self, event: &Self::Event, queue: &mut Pending) -> Result<()> {
        let stream = self.queues.stream(queue)?;
        let signal = self.signals.take(self.card)?;
        stream.signal_when_done(&signal)?;
        *event.lock().unwrap() = Some(signal);
        Ok(())
    }

    fn wait_event(&self, event: &Self::Event, queue: &mut Pending) -> Result<()> {
        let Some(signal) = event.lock().unwrap().clone() else { return Ok(()) };
        if !self.shares_context(signal.card) {
            return self.sync_event(event);
        }
        self.queues.stream(queue)?.wait_for_signal(&signal)
    }

    fn sync_event(&self, event: &Self::Event) -> Result<()> {
        let Some(signal) = event.lock().unwrap().clone() else { return Ok(()) };
        signal.card.check_usable()?;
        signal.card.wait_for(signal.handle).map(|()| signal.has_passed.store(true, Ordering::Release))
    }

    fn destroy_event(&self, _event: Self::Event) -> Result<()> {
        Ok(())
    }
}
