//! Commands in order. ROCr has no streams: kernels and copies go to different engines, and only signals order them.

use crate::{context::Context, fault::PendingWork, hsa::*, signal::Signal};
use omptarget_sdk::{Direction, Result, Strided};
use std::{
    cell::RefCell,
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

/// With this many commands pending, a stream waits. The driver has 4,096 signals that can wake a thread.
const MOST_COMMANDS: usize = 64;
/// A stream's least memory for the arguments of its pending kernels.
const ARGUMENT_BYTES: usize = 32 << 10;
/// A cache line of the GPU. No parameter needs more.
const ARGUMENT_ALIGNMENT: usize = 128;

/// The end of a stream's work at some time.
#[derive(Clone)]
pub(crate) struct Point {
    signal: Signal,
    /// The stream's count of waits, then and now.
    round: u64,
    rounds: Arc<AtomicU64>,
}

impl Point {
    pub(crate) fn wait(&self) -> Result<()> {
        self.signal.wait(|| self.rounds.load(Ordering::Acquire) != self.round)
    }
}

/// It is never destroyed, nor are its signals and buffers.
pub struct Stream(pub(crate) RefCell<Commands>);

pub(crate) struct Commands {
    pub(crate) context: &'static Context,
    /// The packet queue for this stream's kernels.
    home: usize,
    /// One for each command since the last wait, and spare ones. A signal is not used again before that wait, as the
    /// command after its own may still be watching it.
    signals: Vec<Signal>,
    count: usize,
    /// The packet queue of the last command, if that was a kernel.
    last_queue: Option<usize>,
    rounds: Arc<AtomicU64>,
    pending: Option<PendingWork>,
    arguments: usize,
    argument_capacity: usize,
    arguments_used: usize,
    /// Pinned memory for copies of pageable memory, from the first of them on.
    pub(crate) bounce_buffer: Option<usize>,
}

impl Stream {
    pub(crate) fn new(context: &'static Context, home: usize) -> Self {
        Self(RefCell::new(Commands {
            context,
            home,
            signals: Vec::new(),
            count: 0,
            last_queue: None,
            rounds: Arc::default(),
            pending: None,
            arguments: 0,
            argument_capacity: 0,
            arguments_used: 0,
            bounce_buffer: None,
        }))
    }

    pub(crate) fn is_done(&self) -> bool {
        !self.0.borrow().last().is_some_and(Signal::is_pending)
    }

    /// `None` if the stream has no work.
    pub(crate) fn end(&self) -> Option<Point> {
        let commands = self.0.borrow();
        let rounds = commands.rounds.clone();
        Some(Point { signal: commands.last()?, round: rounds.load(Ordering::Relaxed), rounds })
    }
}

impl omptarget_gpu::Stream for Stream {
    #[inline]
    unsafe fn copy(&self, direction: Direction, copy: &Strided) -> Result<()> {
        // SAFETY: `Stream::copy` requires both sides to stay valid until the copy has ended.
        unsafe { self.0.borrow_mut().copy(direction, copy) }
    }

    #[inline]
    fn wait(&self) -> Result<()> {
        self.0.borrow_mut().wait()
    }
}

impl Commands {
    #[inline]
    fn last(&self) -> Option<Signal> {
        self.signals[..self.count].last().copied()
    }

    #[inline]
    pub(crate) fn wait(&mut self) -> Result<()> {
        if let Some(last) = self.last() {
            last.wait(|| false)?;
            self.rounds.fetch_add(1, Ordering::Release);
        }
        (self.count, self.arguments_used, self.pending) = (0, 0, None);
        Ok(())
    }

    /// The signal that the next command is to complete, and the one that it must wait for.
    #[inline]
    fn prepare(&mut self) -> Result<(Signal, Option<Signal>)> {
        if self.count == MOST_COMMANDS {
            self.wait()?;
        }
        if self.count == self.signals.len() {
            self.signals.push(Signal::new()?);
        }
        self.pending.get_or_insert_with(PendingWork::new);
        self.signals[self.count].reset();
        Ok((self.signals[self.count], self.last().filter(|last| last.is_pending())))
    }

    /// Enqueues a copy. `submit` gets the count and the list of its dependencies, and its completion signal.
    #[inline]
    pub(crate) fn enqueue(
        &mut self,
        submit: impl FnOnce(u32, *const hsa_signal_t, hsa_signal_t) -> Outcome,
    ) -> Result<Outcome> {
        let (completion, dependency) = self.prepare()?;
        let dependency = dependency.map(Signal::raw);
        // ROCr refuses an empty list that is not null.
        let list = dependency.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        let submitted = submit(dependency.is_some().into(), list, completion.raw());
        if submitted.is_ok() {
            (self.count, self.last_queue) = (self.count + 1, None);
        }
        Ok(submitted)
    }

    #[cold]
    fn make_room_for_arguments(&mut self, size: usize) -> Result<()> {
        if self.arguments_used > 0 {
            self.wait()?;
        }
        if size > self.argument_capacity {
            let (memory, capacity) = (&self.context.memory, size.max(ARGUMENT_BYTES).next_power_of_two());
            let outgrown = std::mem::replace(&mut self.arguments, memory.allocate_arguments(capacity)?);
            self.argument_capacity = capacity;
            if outgrown != 0 {
                // SAFETY: no pending kernel has arguments there, or else the wait above was for it.
                unsafe { memory.free(outgrown) }?;
            }
        }
        Ok(())
    }

    /// Enqueues a kernel, whose `argument_bytes` of zeros `write` fills in. Kernels that are `exclusive` never overlap
    /// each other, whichever streams they are on.
    ///
    /// # Safety
    /// With those arguments and but for its header and signal, the packet is a valid launch.
    #[inline]
    pub(crate) unsafe fn launch(
        &mut self,
        mut packet: hsa_kernel_dispatch_packet_t,
        exclusive: bool,
        argument_bytes: usize,
        write: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let index = if exclusive { 0 } else { self.home };
        let queue = self.context.packet_queue(index)?;
        let size = argument_bytes.max(1).next_multiple_of(ARGUMENT_ALIGNMENT);
        if size > self.argument_capacity - self.arguments_used {
            self.make_room_for_arguments(size)?;
        }
        let (completion, dependency) = self.prepare()?;
        let arguments = (self.arguments + self.arguments_used) as *mut u8;
        // SAFETY: the buffer has room, and no pending kernel has its arguments in this part.
        write(unsafe {
            arguments.write_bytes(0, argument_bytes);
            slice::from_raw_parts_mut(arguments, argument_bytes)
        });
        (packet.kernarg_address, packet.completion_signal) = (arguments.cast(), completion.raw());
        // Within one queue, a bit of the header does the work of a barrier packet.
        let follows_kernel = dependency.is_some() && self.last_queue == Some(index);
        // SAFETY: the contract above makes the packet valid, and its arguments stay until the next wait.
        unsafe { queue.dispatch(packet, dependency.filter(|_| !follows_kernel), follows_kernel || exclusive) }?;
        (self.count, self.last_queue, self.arguments_used) = (self.count + 1, Some(index), self.arguments_used + size);
        Ok(())
    }
}
