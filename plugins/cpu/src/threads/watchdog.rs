//! A thread that checks the running jobs every millisecond, and adds workers to those whose shares have not all
//! started.
//!
//! A job that was expected to be brief may not be, and one share may spin until another has done something.

use super::{Job, Padded, futex, processors};
use omptarget_sdk::support::{lock::Backoff, thread};
use std::{
    ptr,
    sync::atomic::{
        AtomicU32, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    time::Duration,
};

pub const TICK: Duration = Duration::from_millis(1);
/// After this many ticks that saw no job it sleeps, and the next job wakes it.
const IDLE_TICKS: u32 = 50;
const STACK_SIZE: usize = 1 << 20;

/// Each holds 0 or a job's address, with `VISITED` while the watchdog uses the job.
static SLOTS: [Padded<AtomicUsize>; 256] = [const { Padded(AtomicUsize::new(0)) }; _];
const VISITED: usize = 1;

static STATE: AtomicU32 = AtomicU32::new(NOT_STARTED);
const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const NOT_STARTED: u32 = 2;
const UNAVAILABLE: u32 = 3;

pub fn forget_threads() {
    SLOTS.iter().for_each(|slot| slot.0.store(0, Relaxed));
    STATE.store(NOT_STARTED, Relaxed);
}

#[derive(Clone, Copy)]
pub struct Watch(&'static AtomicUsize);

/// `None` if the job cannot be watched. `hint` should differ between threads.
///
/// # Safety
/// The job lives until `end` is called.
#[inline]
pub unsafe fn watch(job: &Job<'_>, hint: usize) -> Option<Watch> {
    let address = ptr::from_ref(job) as usize;
    let mut slots = (0..SLOTS.len()).map(|probe| &SLOTS[(hint + probe) % SLOTS.len()].0);
    let watch = Watch(slots.find(|slot| slot.compare_exchange(0, address, SeqCst, Relaxed).is_ok())?);
    if STATE.load(SeqCst) != AWAKE && !wake() {
        watch.end(job);
        return None;
    }
    Some(watch)
}

impl Watch {
    #[inline]
    pub fn end(self, job: &Job<'_>) {
        let mut backoff = Backoff::default();
        // In a child that a share has forked, the slot is empty already.
        while self.0.compare_exchange(ptr::from_ref(job) as usize, 0, Acquire, Relaxed).is_err_and(|now| now != 0) {
            backoff.pause();
        }
    }
}

#[cold]
fn wake() -> bool {
    match STATE.fetch_update(SeqCst, SeqCst, |state| (state != UNAVAILABLE).then_some(AWAKE)) {
        Ok(ASLEEP) => futex::wake(&STATE),
        Ok(NOT_STARTED) => {
            super::watch_for_fork();
            match thread::spawn("omptarget-watch", STACK_SIZE, watch_jobs) {
                Ok(thread) => processors::allow_all(thread),
                Err(_) => STATE.store(UNAVAILABLE, SeqCst),
            }
        }
        _ => {}
    }
    STATE.load(Relaxed) != UNAVAILABLE
}

fn watch_jobs() {
    loop {
        let mut idle_ticks = 0;
        while idle_ticks < IDLE_TICKS {
            std::thread::sleep(TICK);
            idle_ticks = if visit_jobs(|job| job.tick()) { 0 } else { idle_ticks + 1 };
        }
        STATE.store(ASLEEP, SeqCst);
        // A job that began before that store has not seen it.
        if visit_jobs(|job| job.has_unclaimed_shares()) {
            STATE.store(AWAKE, SeqCst);
        }
        while STATE.load(SeqCst) == ASLEEP {
            futex::sleep(&STATE, ASLEEP);
        }
    }
}

/// Whether `visit` gave true for any.
fn visit_jobs(visit: impl Fn(&Job<'_>) -> bool) -> bool {
    let visit_slot = |slot: &AtomicUsize| {
        let Ok(address) = slot.fetch_update(SeqCst, SeqCst, |address| (address != 0).then_some(address | VISITED))
        else {
            return false;
        };
        // SAFETY: `end` waits while the slot is marked.
        let answer = visit(unsafe { &*(address as *const Job<'_>) });
        slot.store(address, Release);
        answer
    };
    SLOTS.iter().filter(|slot| visit_slot(&slot.0)).count() > 0
}
