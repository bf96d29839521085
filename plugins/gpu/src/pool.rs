//! The memory that a GPU's queues borrow while they have work. It is capped, and given back under pressure.

use crate::{Driver, launch_environment::LaunchEnvironment};
use omptarget_sdk::{MemoryKind, Result, support::lock::Lock};
use std::mem;

#[derive(Default)]
struct Spare {
    buffers: Vec<usize>,
    /// The last to come back is the next to be lent.
    environments: Vec<LaunchEnvironment>,
}

pub(crate) struct Pool<D> {
    pub(crate) driver: D,
    spare: Lock<Spare>,
}

impl<D: Driver> Pool<D> {
    pub(crate) fn new(driver: D) -> Self {
        Self { driver, spare: Lock::default() }
    }

    /// If the driver refuses, all that is spare goes back to it, and it is asked again.
    pub(crate) fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.driver.allocate(size, kind).or_else(|refusal| {
            let Spare { mut buffers, environments } = mem::take(&mut *self.spare.lock());
            buffers.extend(environments.iter().map(|environment| environment.block));
            // SAFETY: no work uses what is spare.
            let has_freed = !buffers.is_empty() && unsafe { self.free_all(buffers) }.is_ok();
            if has_freed { self.driver.allocate(size, kind) } else { Err(refusal) }
        })
    }

    /// Pinned memory of `D::BUFFER_BYTES`.
    pub(crate) fn lend_buffer(&self) -> Result<usize> {
        let spare = self.spare.lock().buffers.pop();
        spare.map_or_else(|| self.allocate(D::BUFFER_BYTES, MemoryKind::Host), Ok)
    }

    /// # Safety
    /// The buffer came from `lend_buffer`, and no pending work uses it.
    pub(crate) unsafe fn take_back_buffer(&self, buffer: usize) -> Result<()> {
        let mut spare = self.spare.lock();
        spare.buffers.push(buffer);
        let excess = spare.buffers.len().saturating_sub(D::SPARE_BUFFERS);
        let oldest = spare.buffers.drain(..excess).collect();
        drop(spare);
        // SAFETY: they were spare.
        unsafe { self.free_all(oldest) }
    }

    /// An environment whose block has at least `bytes`.
    pub(crate) fn lend_environment(&self, bytes: usize) -> Result<LaunchEnvironment> {
        let mut spare = self.spare.lock();
        if let Some(index) = spare.environments.iter().rposition(|environment| environment.bytes >= bytes) {
            return Ok(spare.environments.remove(index));
        }
        // A larger block serves the smaller one's launches too.
        let outgrown = spare.environments.pop();
        drop(spare);
        // SAFETY: it was spare.
        outgrown.map_or(Ok(()), |environment| unsafe { self.driver.free(environment.block) })?;
        // Rounding up bounds how often that happens.
        let bytes = if bytes <= D::SPARE_ENVIRONMENT_BYTES / 2 { bytes.next_power_of_two() } else { bytes };
        Ok(LaunchEnvironment::new(self.allocate(bytes, MemoryKind::Device)?, bytes))
    }

    /// # Safety
    /// The environment came from `lend_environment`, and each kernel that got it has run to its end.
    pub(crate) unsafe fn take_back_environment(&self, environment: LaunchEnvironment) -> Result<()> {
        let mut spare = self.spare.lock();
        let held: usize = spare.environments.iter().map(|environment| environment.bytes).sum();
        if held + environment.bytes <= D::SPARE_ENVIRONMENT_BYTES {
            spare.environments.push(environment);
            return Ok(());
        }
        drop(spare);
        // SAFETY: the caller's duty.
        unsafe { self.driver.free(environment.block) }
    }

    /// # Safety
    /// As for [`Driver::free`].
    unsafe fn free_all(&self, blocks: Vec<usize>) -> Result<()> {
        // SAFETY: the same contract.
        blocks.into_iter().try_for_each(|block| unsafe { self.driver.free(block) })
    }
}
