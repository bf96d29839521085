//! A lock for short critical sections. It keeps no list of waiters, so unlocking is a plain store, and a forked child
//! can unlock it.

use std::{
    hint,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

pub type Lock<T> = lock_api::Mutex<RawLock, T>;
pub type Guard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;

/// Paces a polling loop: it spins, then yields, then sleeps for longer each time.
#[derive(Default)]
pub struct Backoff {
    rounds: u32,
}

impl Backoff {
    const SPINS: u32 = 6;
    const YIELDS: u32 = 64;
    const LONGEST_SLEEP_MICROS: u32 = 500;

    pub fn pause(&mut self) {
        match self.rounds.checked_sub(Self::YIELDS) {
            Some(sleeps) => {
                thread::sleep(Duration::from_micros((sleeps * 8).clamp(1, Self::LONGEST_SLEEP_MICROS).into()))
            }
            None if self.rounds < Self::SPINS => (0..1 << self.rounds).for_each(|_| hint::spin_loop()),
            None => thread::yield_now(),
        }
        self.rounds = (self.rounds + 1).min(Self::YIELDS + Self::LONGEST_SLEEP_MICROS);
    }

    /// Whether the next pause would sleep.
    pub fn would_sleep(&self) -> bool {
        self.rounds >= Self::YIELDS
    }

    /// The name of `would_sleep` in SDK 0.1.0.
    #[doc(hidden)]
    pub fn is_patient(&self) -> bool {
        self.would_sleep()
    }
}

#[derive(Default)]
pub struct RawLock(AtomicBool);

impl RawLock {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub fn try_lock(&self) -> bool {
        !self.0.swap(true, Ordering::Acquire)
    }

    #[inline]
    pub fn lock(&self) {
        if !self.try_lock() {
            self.wait_and_lock();
        }
    }

    #[cold]
    fn wait_and_lock(&self) {
        let mut backoff = Backoff::default();
        while self.0.load(Ordering::Relaxed) || !self.try_lock() {
            backoff.pause();
        }
    }

    /// # Safety
    /// The caller holds the lock, and no longer uses what it guards.
    #[inline]
    pub unsafe fn unlock(&self) {
        self.0.store(false, Ordering::Release);
    }
}

// SAFETY: only the thread whose swap finds `false` takes the lock, and Acquire and Release order its accesses.
unsafe impl lock_api::RawMutex for RawLock {
    const INIT: Self = Self::new();
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        RawLock::lock(self);
    }

    #[inline]
    fn try_lock(&self) -> bool {
        RawLock::try_lock(self)
    }

    #[inline]
    unsafe fn unlock(&self) {
        // SAFETY: the trait requires that the lock is held.
        unsafe { RawLock::unlock(self) }
    }
}
