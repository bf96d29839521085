//! A lock for short holds. It keeps no list of waiters, so it opens with a plain store and survives `fork`.

use std::{
    cell::UnsafeCell,
    hint,
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

/// Waits in ever cheaper ways: it spins, then yields, then sleeps for a share of the time waited so far.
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
    pub fn is_patient(&self) -> bool {
        self.rounds >= Self::YIELDS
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

#[derive(Default)]
pub struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { raw: RawLock::new(), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.raw.lock();
        Guard(self)
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.raw.try_lock().then(|| Guard(self))
    }
}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock, and its borrows have ended.
        unsafe { self.0.raw.unlock() }
    }
}
