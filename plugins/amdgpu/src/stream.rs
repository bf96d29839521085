//! Commands in order. ROCr has no streams: kernels and copies go to different engines, and only signals order them.
//!
//! A kernel that follows another in its packet queue needs no signal for that, and gets none, which saves the host an
//! interrupt. If something else must wait for it, a barrier packet then marks its end.

use crate::{
    arguments::{Arguments, Buffer},
    context::Context,
    fault::PendingWork,
    hsa::*,
    signal::Signal,
};
use omptarget_sdk::{Direction, Result, Strided, support::lock::Lock};
use std::{
    cell::RefCell,
    collections::VecDeque,
    ptr, slice,
    sync::{Arc, Weak},
};

/// With this many signals pending, a stream waits for half of them. The driver has 4,096 that can wake a thread.
const MOST_COMMANDS: usize = 1024;

/// The signal of a stream's last copy, for a wait for the whole GPU. No barrier packet covers the copy engines.
pub(crate) type LastCopy = &'static Lock<Weak<Signal>>;

/// It is never destroyed.
pub struct Stream(pub(crate) RefCell<Commands>);

/// A command that has a signal, and what must last until it has ended.
struct Command {
    completion: Arc<Signal>,
    /// Another stream's signal that it waits for.
    _event: Option<Arc<Signal>>,
    /// Buffers that hold only arguments of this command and earlier ones.
    full_buffers: Vec<Buffer>,
}

/// What a stream's last command is.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    /// A copy, or nothing.
    Other,
    Packet {
        queue: usize,
        has_signal: bool,
    },
}

pub(crate) struct Commands {
    pub(crate) context: &'static Context,
    /// The packet queue for this stream's kernels.
    home: usize,
    /// Oldest first. Each stays until the next has ended too, as that one may be watching its signal.
    commands: VecDeque<Command>,
    last: Last,
    last_copy: LastCopy,
    pending: Option<PendingWork>,
    arguments: Arguments,
    /// Pinned memory for copies of pageable memory, from the first of them on.
    pub(crate) bounce_buffer: Option<usize>,
}

impl Stream {
    pub(crate) fn new(context: &'static Context, home: usize, last_copy: LastCopy) -> Self {
        Self(RefCell::new(Commands {
            context,
            home,
            commands: VecDeque::new(),
            last: Last::Other,
            last_copy,
            pending: None,
            arguments: Arguments::default(),
            bounce_buffer: None,
        }))
    }

    /// A failure counts as done: the wait that follows reports it.
    pub(crate) fn is_done(&self) -> bool {
        !self.0.borrow_mut().end().is_ok_and(|end| end.is_some_and(|end| end.is_pending()))
    }
}

impl omptarget_gpu::Stream for Stream {
    type Event = ();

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
    /// The signal that completes with all the stream's work so far, if it has any.
    #[inline]
    pub(crate) fn end(&mut self) -> Result<Option<&Arc<Signal>>> {
        if let Last::Packet { queue, has_signal: false } = self.last {
            let completion = self.context.packet_queue(queue)?.mark()?;
            self.push(completion, None, Last::Packet { queue, has_signal: true });
        }
        Ok(self.commands.back().map(|command| &command.completion))
    }

    /// Comes before a command that has a signal, and gives what that must wait for.
    #[inline]
    fn prepare(&mut self) -> Result<Option<hsa_signal_t>> {
        if self.commands.len() >= MOST_COMMANDS {
            self.commands[MOST_COMMANDS / 2].completion.wait()?;
        }
        self.forget_ended();
        self.pending.get_or_insert_with(PendingWork::new);
        Ok(self.end()?.filter(|end| end.is_pending()).map(|end| end.raw()))
    }

    #[inline]
    pub(crate) fn wait(&mut self) -> Result<()> {
        self.end()?.map_or(Ok(()), |end| end.wait())?;
        while !self.commands.is_empty() {
            self.forget_oldest();
        }
        self.arguments.restart();
        (self.last, self.pending) = (Last::Other, None);
        Ok(())
    }

    #[inline]
    fn forget_oldest(&mut self) {
        let buffers = self.commands.pop_front().into_iter().flat_map(|command| command.full_buffers);
        buffers.for_each(|buffer| self.arguments.release(buffer));
    }

    /// So a stream that is never waited for still uses its signals and buffers again.
    #[inline]
    fn forget_ended(&mut self) {
        while self.commands.get(1).is_some_and(|second| !second.completion.is_pending()) {
            self.forget_oldest();
        }
    }

    #[inline]
    fn push(&mut self, completion: Signal, event: Option<Arc<Signal>>, last: Last) {
        self.commands.push_back(Command { completion: Arc::new(completion), _event: event, full_buffers: Vec::new() });
        self.last = last;
    }

    /// Holds the stream's later work back until the signal completes, without blocking the host.
    pub(crate) fn follow(&mut self, event: Arc<Signal>) -> Result<()> {
        if !event.is_pending() {
            return Ok(());
        }
        let own = self.prepare()?;
        let completion = self.context.packet_queue(self.home)?.join(&event, own)?;
        self.push(completion, Some(event), Last::Packet { queue: self.home, has_signal: true });
        Ok(())
    }

    /// Enqueues a copy. `submit` gets the count and the list of its dependencies, and its completion signal.
    #[inline]
    pub(crate) fn enqueue(
        &mut self,
        submit: impl FnOnce(u32, *const hsa_signal_t, hsa_signal_t) -> Outcome,
    ) -> Result<Outcome> {
        let (dependency, completion) = (self.prepare()?, Signal::new()?);
        // ROCr refuses an empty list that is not null.
        let list = dependency.as_ref().map_or(ptr::null(), ptr::from_ref);
        Ok(submit(dependency.is_some().into(), list, completion.raw()).map(|()| {
            self.push(completion, None, Last::Other);
            *self.last_copy.lock() =
                self.commands.back().map_or_else(Weak::new, |copy| Arc::downgrade(&copy.completion));
        }))
    }

    #[cold]
    fn take_from_next_buffer(&mut self, size: usize) -> Result<usize> {
        self.prepare()?;
        let full = self.arguments.replace_buffer(size, &self.context.memory)?;
        match self.commands.back_mut() {
            Some(last) => last.full_buffers.push(full),
            None => self.arguments.release(full),
        }
        Ok(self.arguments.take(size).expect("the new buffer has room"))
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
        let taken = self.arguments.take(argument_bytes);
        let arguments = taken.map_or_else(|| self.take_from_next_buffer(argument_bytes), Ok)? as *mut u8;
        // SAFETY: the buffer has room, and no pending kernel has its arguments in this part.
        write(unsafe {
            arguments.write_bytes(0, argument_bytes);
            slice::from_raw_parts_mut(arguments, argument_bytes)
        });
        packet.kernarg_address = arguments.cast();
        // SAFETY: the contract above makes the packet valid. The commands keep its arguments and signals until it ends.
        unsafe {
            if matches!(self.last, Last::Packet { queue, .. } if queue == index) {
                queue.dispatch(packet, None, true)?;
                self.last = Last::Packet { queue: index, has_signal: false };
            } else {
                let (dependency, completion) = (self.prepare()?, Signal::new()?);
                packet.completion_signal = completion.raw();
                queue.dispatch(packet, dependency, exclusive)?;
                self.push(completion, None, Last::Packet { queue: index, has_signal: true });
            }
        }
        Ok(())
    }
}
