//! The worker threads, which all CPU devices share. They start on demand and never end.

use super::{Job, Padded, futex, processors};
use omptarget_sdk::support::thread;
use std::{
    io, iter, ptr,
    sync::atomic::{
        AtomicPtr, AtomicU32, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst},
    },
};

// A mailbox holds one of these, or the address of the job to which its worker is invited.
const IDLE: usize = 0;
const ASLEEP: usize = 1;
const WORKING: usize = 2;

#[repr(align(128))]
struct Worker {
    mailbox: AtomicUsize,
    wake_ups: AtomicU32,
    next: AtomicPtr<Worker>,
}

/// Workers are invited in the order of this list, so that each tends to get the same share of every kernel.
static FIRST: AtomicPtr<Worker> = AtomicPtr::new(ptr::null_mut());
static STARTED: AtomicU32 = AtomicU32::new(0);
/// The threads in jobs that have asked for help: their launching threads and their helpers.
static BUSY: Padded<AtomicU32> = Padded(AtomicU32::new(0));

fn workers() -> impl Iterator<Item = &'static Worker> {
    // SAFETY: a link is null or comes from `Box::leak` in `start_worker`, and no worker is ever freed.
    let follow = |link: &AtomicPtr<Worker>| unsafe { link.load(Acquire).as_ref() };
    iter::successors(follow(&FIRST), move |worker| follow(&worker.next))
}

pub fn forget_threads() {
    FIRST.store(ptr::null_mut(), Relaxed);
    STARTED.store(0, Relaxed);
    BUSY.0.store(0, Relaxed);
}

pub fn is_oversubscribed() -> bool {
    BUSY.0.load(Relaxed) > processors::count()
}

/// Counts `needed` threads as busy, and as many of `wanted` more as there are free processors. Gives that many.
pub fn reserve(needed: u32, wanted: u32) -> u32 {
    let granted = |busy: u32| wanted.min(processors::count().saturating_sub(busy + needed));
    let update = BUSY.0.fetch_update(Relaxed, Relaxed, |busy| Some(busy + needed + granted(busy)));
    granted(update.unwrap_or_else(|busy| busy))
}

/// Runs `work` as if no other processor were free, so its jobs get only the threads that they need.
pub fn without_helpers<T>(work: impl FnOnce() -> T) -> T {
    let reserved = reserve(0, processors::count() - 1);
    let result = work();
    release(reserved);
    result
}

pub fn release(threads: u32) {
    BUSY.0.fetch_sub(threads, Relaxed);
}

/// Invites `count` workers. On failure, it also gives how many it could not invite.
///
/// # Safety
/// The job lives until each of them has left it, or `withdraw` has counted it.
pub unsafe fn invite(job: &Job<'_>, count: u32) -> Result<(), (io::Error, u32)> {
    let job = ptr::from_ref(job) as usize;
    let invited = workers().filter(|worker| worker.invite(job)).take(count as usize).count() as u32;
    (invited..count).try_for_each(|invited| start_worker(job).map_err(|cause| (cause, count - invited)))
}

/// Withdraws up to `limit` invitations that no worker has accepted, and gives their number.
pub fn withdraw(job: &Job<'_>, limit: u32) -> u32 {
    let job = ptr::from_ref(job) as usize;
    let withdrew = |worker: &&Worker| {
        worker.mailbox.load(Relaxed) == job && worker.mailbox.compare_exchange(job, IDLE, Relaxed, Relaxed).is_ok()
    };
    workers().filter(withdrew).take(limit as usize).count() as u32
}

#[cold]
fn start_worker(job: usize) -> io::Result<()> {
    static STACK_SIZE: once_cell::race::OnceBox<usize> = once_cell::race::OnceBox::new();
    super::watch_for_fork();
    let worker = Worker { mailbox: AtomicUsize::new(job), wake_ups: AtomicU32::new(0), next: AtomicPtr::default() };
    let worker = &*Box::leak(Box::new(worker));
    let (position, stack_size) =
        (STARTED.fetch_add(1, Relaxed) + 1, *STACK_SIZE.get_or_init(|| thread::kernel_stack_size().into()));
    processors::allow_all(thread::spawn("omptarget-team", stack_size, move || worker.serve(position))?);
    let append = |link: &AtomicPtr<Worker>| {
        link.compare_exchange(ptr::null_mut(), ptr::from_ref(worker).cast_mut(), Release, Relaxed).is_ok()
    };
    while !append(workers().last().map_or(&FIRST, |last| &last.next)) {}
    Ok(())
}

impl Worker {
    fn invite(&self, job: usize) -> bool {
        let before = self.mailbox.fetch_update(SeqCst, Relaxed, |state| (state <= ASLEEP).then_some(job));
        if before == Ok(ASLEEP) {
            self.wake_ups.fetch_add(1, SeqCst);
            futex::wake(&self.wake_ups);
        }
        before.is_ok()
    }

    /// `position` counts from 1, after the launching thread.
    fn serve(&self, position: u32) -> ! {
        let is_surplus = position >= processors::count();
        loop {
            let state = self.mailbox.load(Relaxed);
            if state > WORKING && self.mailbox.compare_exchange(state, WORKING, AcqRel, Relaxed).is_ok() {
                // SAFETY: this worker has accepted the invitation, so the job lives until this thread leaves it.
                unsafe {
                    let job = state as *const Job<'_>;
                    (*job).help(position);
                    // Become idle before leaving, so that the launching thread's next job does not start another
                    // worker.
                    self.mailbox.store(IDLE, Release);
                    Job::leave(job);
                }
            } else if !futex::spin_until(is_surplus, || self.mailbox.load(Relaxed) != IDLE) {
                self.sleep();
            }
        }
    }

    /// If the invitation that woke it has been withdrawn, it still goes back to spinning, ready for the next kernel.
    fn sleep(&self) {
        if self.mailbox.compare_exchange(IDLE, ASLEEP, SeqCst, Relaxed).is_ok() {
            while let wake_ups = self.wake_ups.load(SeqCst)
                && self.mailbox.load(SeqCst) == ASLEEP
            {
                futex::sleep(&self.wake_ups, wake_ups);
            }
        }
    }
}
