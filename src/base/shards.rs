//! 64 values with a lock each, of which one thread can take any set without deadlock.

use omptarget_support::lock::{Backoff, RawLock};
use std::{cell::UnsafeCell, iter};

pub const COUNT: usize = u64::BITS as usize;

/// On cache lines of its own, so that threads on different shards share nothing.
#[derive(Default)]
#[repr(align(128))]
struct Shard<T> {
    lock: RawLock,
    value: UnsafeCell<T>,
}

pub struct Shards<T>([Shard<T>; COUNT]);

// SAFETY: a value is reached only through a `Held` that has its lock.
unsafe impl<T: Send> Sync for Shards<T> {}

impl<T: Default> Default for Shards<T> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Shard::default()))
    }
}

impl<T> Shards<T> {
    /// Holds nothing yet.
    #[inline]
    pub fn hold(&self) -> Held<'_, T> {
        Held { shards: self, mask: 0, missed: 0 }
    }

    /// Visits the values whose locks are open, one at a time. It never waits, so the caller may hold any.
    pub fn for_each_free(&self, mut visit: impl FnMut(&mut T)) {
        for shard in self.0.iter().filter(|shard| shard.lock.try_lock()) {
            // SAFETY: the lock has just been taken, and the borrow ends before it is opened.
            unsafe {
                visit(&mut *shard.value.get());
                shard.lock.unlock();
            }
        }
    }
}

/// One of `places`, a power of two, for a number. Evenly spaced numbers get places far apart.
#[inline]
pub fn spread(number: usize, places: usize) -> usize {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    ((number as u32).wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - places.ilog2())) as usize
}

/// The indices of a mask's bits, rising.
#[inline]
pub fn members(mut mask: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// Another thread has the shard, and waiting for it now could deadlock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Busy;

/// The locks that a thread has. It waits for a lock only if that lies above all of them.
pub struct Held<'a, T> {
    shards: &'a Shards<T>,
    mask: u64,
    /// What was wanted when `Busy` was given.
    missed: u64,
}

impl<T> Held<'_, T> {
    /// Adds a shard to those held, which all stay held.
    #[inline]
    pub fn try_get(&mut self, index: usize) -> Result<&mut T, Busy> {
        let index = index % COUNT;
        if self.mask & (1 << index) == 0 {
            schedule::point();
            if !self.shards.0[index].lock.try_lock() {
                self.wait_if_safe(index)?;
            }
            // Written as a shift, the bit would be made before the test too.
            self.mask |= 1u64.rotate_left(index as u32);
        }
        // SAFETY: the lock is held, and the borrow of `self` keeps it so.
        Ok(unsafe { &mut *self.shards.0[index].value.get() })
    }

    #[cold]
    fn wait_if_safe(&mut self, index: usize) -> Result<(), Busy> {
        if self.mask >> index != 0 {
            self.missed |= self.mask | 1 << index;
            return Err(Busy);
        }
        let mut backoff = Backoff::default();
        while !self.shards.0[index].lock.try_lock() {
            schedule::pause(&mut backoff);
        }
        Ok(())
    }

    /// A shard, whatever it takes: if it was not held, the others may be let go of.
    #[inline]
    pub fn get(&mut self, index: usize) -> &mut T {
        if self.try_get(index).is_err() {
            self.take_only(1 << (index % COUNT));
        }
        // SAFETY: one of the two calls took the lock, and the borrow of `self` keeps it.
        unsafe { &mut *self.shards.0[index % COUNT].value.get() }
    }

    /// Holds all of `mask` at once. If some were not held, the others may be let go of.
    pub fn take(&mut self, mask: u64) {
        if members(mask).any(|index| self.try_get(index).is_err()) {
            self.take_only(mask);
        }
    }

    /// After `Busy`: starts again with every shard that was wanted.
    pub fn take_missed(&mut self) {
        self.take_only(self.missed);
    }

    #[cold]
    fn take_only(&mut self, mask: u64) {
        self.release();
        for index in members(mask) {
            self.try_get(index).expect("locks in rising order may be waited for");
        }
    }

    #[inline]
    pub fn release(&mut self) {
        for index in members(std::mem::take(&mut self.mask)) {
            // SAFETY: the lock was held, and `&mut self` shows that no borrow of its value is left.
            unsafe { self.shards.0[index].lock.unlock() };
        }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

/// Where threads interleave. The model checker takes these over.
#[cfg(not(test))]
pub mod schedule {
    #[inline]
    pub fn point() {}

    pub fn pause(backoff: &mut super::Backoff) {
        backoff.pause();
    }
}

#[cfg(test)]
pub use crate::tests::interleavings::schedule;
