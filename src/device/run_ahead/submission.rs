//! How one construct or routine gives work to a device that has a backlog: it appends all of it, or follows and waits.

use super::{
    backlog::{Backlog, Launched, Queue},
    visibility::Visibility,
};
use crate::base::{Result, shards::schedule};
use omptarget_support::lock::{Backoff, Guard, Lock};
use std::time::{Duration, Instant};

/// One lock has both, so that no storage is exposed between the decision to append and the work.
pub struct State<Contents> {
    pub backlog: Backlog<Contents>,
    pub visibility: Visibility,
    pub may_append: bool,
}

/// It comes before the table's locks and the pools'.
pub struct Shared<Contents>(Lock<State<Contents>>);

impl<Contents: Default> Shared<Contents> {
    pub fn new(may_append: bool, waits_for_exposed: bool) -> Self {
        Self(Lock::new(State {
            backlog: Backlog::default(),
            visibility: Visibility::new(waits_for_exposed),
            may_append,
        }))
    }

    pub fn lock_within(&self, timeout: Duration) -> Option<Guard<'_, State<Contents>>> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            match self.0.try_lock() {
                None if began.elapsed() < timeout => backoff.pause(),
                state => return state,
            }
        }
    }

    pub fn lock(&self) -> Guard<'_, State<Contents>> {
        let mut backoff = Backoff::default();
        schedule::point();
        loop {
            match self.0.try_lock() {
                Some(state) => return state,
                None => schedule::pause(&mut backoff),
            }
        }
    }
}

pub struct Submission<'a, Contents> {
    pub shared: &'a Shared<Contents>,
    /// Held from the decision to append until the last piece of work is queued.
    appending: Option<Guard<'a, State<Contents>>>,
    is_open: bool,
    /// The last construct of the backlog that the thread's own queue follows, or 0.
    followed: u64,
    pub launched: Option<Launched>,
}

impl<'a, Contents: Default> Submission<'a, Contents> {
    pub fn new(shared: &'a Shared<Contents>) -> Self {
        Self { shared, appending: None, is_open: false, followed: 0, launched: None }
    }

    /// The work up to the next `end` is appended if `is_unseen` says that the host cannot see it, and there is room.
    pub fn decide(&mut self, is_unseen: impl FnOnce(&mut Visibility) -> bool) {
        let mut state = self.shared.lock();
        let appends = is_unseen(&mut state.visibility) && state.may_append && !state.backlog.is_full();
        self.appending = appends.then_some(state);
    }

    pub fn is_appending(&self) -> bool {
        self.appending.is_some()
    }

    /// Comes before each piece of work. Another thread may have appended work on the same mappings since the last.
    pub fn prepare(&mut self, queue: &mut impl Queue<Contents = Contents>) -> Result<()> {
        match &mut self.appending {
            Some(_) if self.is_open => Ok(()),
            Some(state) => {
                self.is_open = true;
                state.backlog.open(queue)
            }
            None => self.shared.lock().backlog.follow(queue, &mut self.followed),
        }
    }

    /// Names the kernels in flight, if the device has failed.
    pub fn explain(&self, outcome: Result<()>) -> Result<()> {
        outcome.map_err(|error| match &self.appending {
            Some(state) => state.backlog.blame(error, self.launched),
            None => self.shared.lock().backlog.blame(error, self.launched),
        })
    }

    /// Leaves appended work to the backlog, and waits for any other.
    pub fn end(&mut self, queue: &mut impl Queue<Contents = Contents>) -> Result<()> {
        if let Some(mut state) = self.appending.take() {
            if std::mem::take(&mut self.is_open) {
                state.backlog.close(queue, self.launched.take());
            }
            return Ok(());
        }
        self.explain(queue.wait())?;
        if self.followed != 0 {
            self.shared.lock().backlog.retire(std::mem::take(&mut self.followed));
        }
        Ok(())
    }

    /// The program is being given these device addresses. Work on the storage that holds them is finished, now and
    /// from now on.
    pub fn expose(&mut self, queue: &mut impl Queue<Contents = Contents>, addresses: &[usize]) -> Result<()> {
        let mut state = self.shared.lock();
        let nodes: Vec<_> = addresses.iter().filter_map(|&address| state.visibility.containing(address)).collect();
        nodes.iter().for_each(|&node| state.visibility.expose(node));
        drop(state);
        if nodes.is_empty() { Ok(()) } else { self.run(queue, |_| Ok(())) }
    }

    /// Queues work and ends.
    pub fn run<Q: Queue<Contents = Contents>>(
        &mut self,
        queue: &mut Q,
        work: impl FnOnce(&mut Q) -> Result<()>,
    ) -> Result<()> {
        let queued = self.prepare(queue).and_then(|()| work(queue));
        self.explain(queued).and(self.end(queue))
    }
}
