//! The work that a device has been given and that nobody has waited for. It lies in one queue, which threads share.
//!
//! A thread appends to that queue, or *follows* it with work that it will wait for. To follow, it takes the queue away
//! if its own is idle. An event marks where the backlog ended, and whatever comes later is queued behind that event.

use crate::base::{Cause, Error, Name, Result, Site};
use std::collections::VecDeque;

/// A thread waits rather than append more constructs than this.
pub const MAX_DEPTH: u64 = if cfg!(test) { 4 } else { 256 };
const MAX_NAMED: usize = 16;

/// A thread's queue on a device.
pub trait Queue {
    /// A queue, and all that its pending work refers to.
    type Contents: Default;

    fn contents(&mut self) -> &mut Self::Contents;
    fn is_idle(&self) -> bool;
    /// While this is set, an upload reads its source before it returns. The program may run again once it is cleared.
    fn set_outlasts_call(&mut self, outlasts: bool);
    /// Makes the event if it is 0.
    fn record_event(&mut self, event: &mut usize) -> Result<()>;
    /// Holds later work back on the device. The host goes on.
    fn wait_event(&mut self, event: usize) -> Result<()>;
    fn wait(&mut self) -> Result<()>;
}

/// A launch, for the message about a late fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Launched {
    pub kernel: Name,
    pub site: Site,
}

/// Constructs are numbered from 1, in the order in which they are appended.
#[derive(Default)]
pub struct Backlog<Contents> {
    queue: Contents,
    has_queued_work: bool,
    /// It comes after construct `recorded`, and is never destroyed.
    event: usize,
    appended: u64,
    recorded: u64,
    finished: u64,
    kernels: VecDeque<(u64, Launched)>,
}

impl<Contents> Backlog<Contents> {
    pub fn is_full(&self) -> bool {
        self.appended - self.finished >= MAX_DEPTH
    }

    /// Gives the shared queue to a thread whose own is idle. It calls `close` next, also after an error.
    pub fn open(&mut self, queue: &mut impl Queue<Contents = Contents>) -> Result<()> {
        std::mem::swap(&mut self.queue, queue.contents());
        queue.set_outlasts_call(true);
        if !self.has_queued_work && self.finished < self.recorded { queue.wait_event(self.event) } else { Ok(()) }
    }

    pub fn close(&mut self, queue: &mut impl Queue<Contents = Contents>, launched: Option<Launched>) {
        queue.set_outlasts_call(false);
        (self.has_queued_work, self.appended) = (!queue.is_idle(), self.appended + 1);
        self.kernels.extend(launched.map(|launched| (self.appended, launched)));
        std::mem::swap(&mut self.queue, queue.contents());
        if !self.has_queued_work {
            self.retire(self.appended);
        }
    }

    /// Orders the queue's later work after the backlog. `followed` is the last construct that it is known to follow.
    pub fn follow(&mut self, queue: &mut impl Queue<Contents = Contents>, followed: &mut u64) -> Result<()> {
        let (is_idle, was_behind) = (queue.is_idle(), self.appended > self.finished.max(*followed));
        *followed = self.appended;
        if self.has_queued_work && (was_behind || is_idle) {
            std::mem::swap(&mut self.queue, queue.contents());
            let recorded = if self.recorded < self.appended { queue.record_event(&mut self.event) } else { Ok(()) };
            (self.recorded, self.has_queued_work) = (self.appended, !is_idle);
            if is_idle {
                return recorded;
            }
            queue.set_outlasts_call(false);
            std::mem::swap(&mut self.queue, queue.contents());
            recorded?;
        }
        if was_behind { queue.wait_event(self.event) } else { Ok(()) }
    }

    /// The device has finished all constructs up to this one.
    pub fn retire(&mut self, last: u64) {
        self.finished = self.finished.max(last);
        self.kernels.drain(..self.kernels.partition_point(|&(number, _)| number <= last));
    }

    /// A device's failure may be that of any work in flight. `own` is a kernel that is not in the backlog.
    #[cold]
    pub fn blame(&self, error: Error, own: Option<Launched>) -> Error {
        if !matches!(error.0.cause, Cause::Device { .. }) || self.finished == self.appended {
            return error;
        }
        let mut distinct = Vec::new();
        for launched in self.kernels.iter().map(|&(_, launched)| launched).chain(own) {
            distinct.extend((!distinct.contains(&launched)).then_some(launched));
        }
        let describe = |Launched { kernel, site }: &Launched| {
            let place = site.location().map(|place| format!(" ({place})"));
            kernel.expression().unwrap_or_default() + &place.unwrap_or_default()
        };
        let mut kernels: Vec<String> = distinct.iter().take(MAX_NAMED).map(describe).collect();
        kernels.extend((distinct.len() > MAX_NAMED).then(|| format!("and {} more", distinct.len() - MAX_NAMED)));
        let kernels = if kernels.is_empty() { "none".into() } else { kernels.join(", ") };
        Cause::LateFault { failure: error.0.cause.to_string(), kernels }.into()
    }
}
