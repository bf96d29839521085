//! A GPU's server: one thread, which polls the ports while a kernel may be running.

use super::{
    Allocator,
    heap::Heap,
    port::{Port, Ports},
    services,
};
use crate::Driver;
use omptarget_sdk::{
    Error, Result,
    support::{
        lock::{Backoff, Lock},
        thread,
    },
};
use std::{
    ptr,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

#[derive(Default)]
pub(crate) struct Server {
    has_started: AtomicBool,
    state: Mutex<State>,
    wake: Condvar,
    heap: Lock<Heap>,
    /// After a failure the two sides may be out of step, so each packet is answered with zeros and nothing else. That
    /// lets any call end.
    failure: OnceLock<Error>,
}

#[derive(Default)]
struct State {
    /// Each image has its own ports, because the locks on them are in the image.
    connected: Vec<&'static Ports>,
    /// Those of unloaded images. They are used again and never freed, as the thread may still be reading them.
    spare: Vec<&'static Ports>,
    /// The queues that may have a kernel running.
    users: usize,
    is_asleep: bool,
}

impl Server {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }

    /// Whether any image has had a client. Until then a launch need not call `begin`.
    #[inline]
    pub(crate) fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// Ports for one more image, whose warps have `lanes` threads: spare ones, or those that `make` gives.
    pub(super) fn acquire(
        self: &Arc<Self>,
        allocator: Allocator,
        lanes: u32,
        make: impl FnOnce() -> Result<Ports>,
    ) -> Result<&'static Ports> {
        let spare = self.state().spare.extract_if(.., |ports| ports.lanes == lanes).next();
        // SAFETY: spare ports have no image, and these are no longer on offer.
        spare.inspect(|ports| unsafe { ports.clear_headers() });
        let ports = spare.map_or_else(|| make().map(|ports| &*Box::leak(Box::new(ports))), Ok)?;
        let mut state = self.state();
        if !self.has_started() {
            let server = self.clone();
            // Host calls run on this stack.
            thread::spawn("omptarget-rpc", thread::kernel_stack_size(), move || server.run(&allocator))
                .map_err(|error| Error::new(format_args!("no thread can serve the kernels' calls: {error}")))?;
            self.has_started.store(true, Ordering::Relaxed);
        }
        state.connected.push(ports);
        Ok(ports)
    }

    /// The image that had the ports runs no more kernels.
    pub(crate) fn release(&self, ports: &'static Ports) {
        let mut state = self.state();
        state.connected.retain(|other| !ptr::eq(*other, ports));
        state.spare.push(ports);
    }

    /// Comes before a queue's first launch. Unless it fails, `end` must follow.
    pub(crate) fn begin(&self) -> Result<()> {
        self.check()?;
        let mut state = self.state();
        state.users += 1;
        if state.is_asleep {
            self.wake.notify_one();
        }
        Ok(())
    }

    /// Takes the outcome of the wait for the queue's kernels. A failed call comes first, as it may have caused a fault.
    pub(crate) fn end(&self, waited: Result<()>, driver: &impl Driver) -> Result<()> {
        match waited {
            Ok(()) => self.wait_for_pending_calls(),
            Err(error) => _ = self.failure.set(error),
        }
        let mut state = self.state();
        state.users -= 1;
        let unused = if state.users == 0 { self.heap.lock().take_unused() } else { Vec::new() };
        drop(state);
        self.check()?;
        // SAFETY: each block came from the driver, a kernel has freed it, and the heap has now forgotten it.
        unused.into_iter().try_for_each(|block| unsafe { driver.free(block) })
    }

    fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    fn connected(&self) -> impl Iterator<Item = &'static Ports> {
        (0..).map_while(|index| self.state().connected.get(index).copied())
    }

    /// A kernel can end before its last call has been served, as after `free` and `exit`.
    fn wait_for_pending_calls(&self) {
        let connected = self.state().connected.clone();
        for ports in connected {
            for (index, mailbox) in ports.requests() {
                let mut backoff = Backoff::default();
                while ports.request_at(index) == Some(mailbox) && self.failure.get().is_none() {
                    backoff.pause();
                }
            }
        }
    }

    fn run(&self, allocator: &Allocator) {
        let mut backoff = Backoff::default();
        loop {
            let mut state = self.state();
            // It stays awake for a moment, so that launches in quick succession need not wake it.
            while state.users == 0 && backoff.would_sleep() {
                state.is_asleep = true;
                state = self.wake.wait(state).expect("a panic aborts");
                (state.is_asleep, backoff) = (false, Backoff::default());
            }
            let is_needed = state.users > 0;
            drop(state);
            for ports in self.connected().filter(|_| is_needed) {
                for request in ports.requests() {
                    self.serve(Port::open(ports, request, &self.failure), allocator);
                    backoff = Backoff::default();
                }
            }
            backoff.pause();
        }
    }

    fn serve(&self, mut port: Port<'_>, allocator: &Allocator) {
        if self.failure.get().is_none()
            && let Err(cause) = services::serve(&mut port, &self.heap, allocator)
        {
            let call = services::describe(port.opcode());
            self.failure
                .get_or_init(|| Error::new(format_args!("a kernel's call of the host failed: {call}: {cause}")));
        }
        port.close();
    }
}
