//! One device's memory. It starts and ends as noise, and every access is checked when it happens.

use crate::broken_contract;
use omptarget_sdk::{Error, Result};
use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicI64, Ordering},
    },
};

/// A GPU promises no more, so blocks have exactly this alignment.
const ALIGNMENT: usize = 256;
/// The largest alignment that device copies keep.
const MOST_KEPT: usize = 1 << 16;
const NOISE: u8 = 0xa5;

/// On all devices.
pub static LIVE_BLOCKS: AtomicI64 = AtomicI64::new(0);

struct Range {
    size: usize,
    /// `None` for a variable in an image.
    storage: Option<Vec<u8>>,
}

pub struct Memory {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ranges: BTreeMap<usize, Range>,
    used: usize,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }

    /// Unless `like` is 0, the block is aligned like that address.
    pub fn allocate(&self, size: usize, like: usize) -> Result<usize> {
        let mut state = self.state();
        if size > self.limit - state.used {
            return Err(Error::new(format_args!("{} of {} bytes are in use", state.used, self.limit)));
        }
        let (period, offset) = if like == 0 { (2 * ALIGNMENT, ALIGNMENT) } else { (MOST_KEPT, like % MOST_KEPT) };
        let mut storage = vec![NOISE; size + period];
        let start = storage.as_mut_ptr() as usize;
        let address = start + offset.wrapping_sub(start) % period;
        state.ranges.insert(address, Range { size, storage: Some(storage) });
        state.used += size;
        LIVE_BLOCKS.fetch_add(1, Ordering::Relaxed);
        Ok(address)
    }

    pub fn free(&self, block: usize) {
        let mut state = self.state();
        let Some(Range { size, storage: Some(mut storage) }) = state.ranges.remove(&block) else {
            broken_contract(format_args!("{block:#x} is freed, but is no live block of this device"))
        };
        storage.fill(NOISE);
        std::hint::black_box(&storage);
        state.used -= size;
        LIVE_BLOCKS.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn add_variable(&self, address: usize, size: usize) {
        self.state().ranges.insert(address, Range { size, storage: None });
    }

    pub fn remove_variable(&self, address: usize) {
        self.state().ranges.remove(&address);
    }

    /// Whether the range lies in one block or variable.
    pub fn holds(&self, address: usize, size: usize) -> bool {
        let state = self.state();
        state.ranges.range(..=address).next_back().is_some_and(|(start, range)| address - start + size <= range.size)
    }

    /// Ends the process unless it does.
    pub fn check(&self, address: usize, size: usize) {
        if !self.holds(address, size) {
            broken_contract(format_args!("{size} bytes at {address:#x} are not in one live block of this device"));
        }
    }
}
