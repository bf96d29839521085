//! A device's queues, and the way that each copy takes.

use crate::{card::Card, event::Signals, memory::Place, stream::Stream};
use omptarget_gpu::{contiguous, copy_on_host};
use omptarget_sdk::{Direction, Result, Strided};
use std::{mem, sync::Mutex};

pub type Commands = omptarget_gpu::Queue<Stream>;
pub type Pending = Option<Box<Work>>;

pub struct Work {
    commands: Commands,
    /// Downloads that the host does itself, once the commands are done.
    reads: Vec<Strided>,
}

impl Work {
    pub fn is_done(&self) -> bool {
        self.commands.stream.is_done()
    }

    fn finish(&mut self) -> Result<()> {
        let finished = self.commands.finish();
        // SAFETY: `Queues::copy` was promised both sides until now, and found that the host reaches the source.
        self.reads.drain(..).filter(|_| finished.is_ok()).for_each(|read| unsafe { copy_on_host(&read) });
        finished
    }
}

pub struct Queues {
    pub card: &'static Card,
    pub signals: Signals,
    #[allow(clippy::vec_box, reason = "the core holds a queue by its box")]
    idle: Mutex<Vec<Box<Work>>>,
}

impl Queues {
    pub fn new(card: &'static Card) -> Self {
        Self { card, signals: Signals::default(), idle: Mutex::default() }
    }

    /// The commands of a queue, ready for one that runs after all its earlier work.
    #[inline]
    pub fn commands<'a>(&self, pending: &'a mut Pending) -> Result<&'a mut Commands> {
        self.card.check_usable()?;
        let work = match pending {
            Some(work) => work,
            None => pending.insert(self.take()?),
        };
        if !work.reads.is_empty() {
            work.finish()?;
        }
        Ok(&mut work.commands)
    }

    #[inline]
    fn take(&self) -> Result<Box<Work>> {
        let idle = self.idle.lock().unwrap().pop();
        idle.map_or_else(|| Ok(Box::new(Work { commands: Commands::new(Stream::new(self.card)?), reads: vec![] })), Ok)
    }

    #[inline]
    pub fn synchronize(&self, mut work: Box<Work>) -> Result<()> {
        let finished = work.finish();
        if finished.is_ok() {
            self.idle.lock().unwrap().push(work);
        } else {
            // The device may still use its events.
            mem::forget(work);
        }
        finished
    }

    /// Runs `enqueue` on a queue of its own, and waits.
    pub fn blocking(&self, enqueue: impl FnOnce(&mut Pending) -> Result<()>) -> Result<()> {
        let mut pending = None;
        let enqueued = enqueue(&mut pending);
        enqueued.and(pending.map_or(Ok(()), |work| self.synchronize(work)))
    }

    /// # Safety
    /// Both sides are valid until the queue has been synchronised.
    #[inline]
    pub unsafe fn copy(&self, direction: Direction, copy: &Strided, pending: &mut Pending) -> Result<()> {
        self.card.check_usable()?;
        if copy.width == 0 || copy.rows == 0 {
            return Ok(());
        }
        let is_dense = copy.to_pitch == copy.width && copy.from_pitch == copy.width;
        let copy = &if is_dense { contiguous(copy.to, copy.from, copy.width * copy.rows) } else { *copy };
        let range = |start, pitch| (start, (copy.rows - 1) * pitch + copy.width);
        let (to, from) = (range(copy.to, copy.to_pitch), range(copy.from, copy.from_pitch));
        let (host, device) = match direction {
            Direction::ToDevice => (from, to),
            Direction::ToHost => (to, from),
            // SAFETY: the same contract.
            Direction::WithinDevice => return unsafe { self.commands(pending)?.copy(direction, copy) },
        };
        // SAFETY: the same contract, and each way is taken only for memory that it reaches.
        unsafe {
            if self.card.host_reaches(device.0, device.1) {
                return copy_without_device(direction, copy, pending);
            }
            let is_pinned = matches!(self.card.blocks.place(host.0, host.1), Some(Place::Host | Place::Locked));
            let commands = self.commands(pending)?;
            // The driver could pin the program's pages itself, but at the cost of system calls for each copy.
            if is_pinned { commands.copy(direction, copy) } else { commands.copy_pageable(direction, copy) }
        }
    }
}

/// # Safety
/// The host reaches both sides until the queue has been synchronised.
#[inline]
unsafe fn copy_without_device(direction: Direction, copy: &Strided, pending: &mut Pending) -> Result<()> {
    if let Some(work) = pending {
        if direction == Direction::ToHost {
            work.reads.push(*copy);
            return Ok(());
        }
        work.finish()?;
    }
    // SAFETY: the caller's duty, and no earlier work of the queue is pending.
    unsafe { copy_on_host(copy) };
    Ok(())
}
