//! A GPU's unused launch environments. Their memory is capped, and goes back to the driver when that runs out.

use crate::{
    Driver,
    launch_environment::{LaunchEnvironment, Layout},
};
use omptarget_sdk::{MemoryKind, Result, support::lock::Lock};
use std::mem;

pub(crate) struct Pool<D> {
    pub(crate) driver: D,
    /// No work uses these. The last to be released is the next to be acquired.
    spare: Lock<Vec<LaunchEnvironment>>,
}

impl<D: Driver> Pool<D> {
    pub(crate) fn new(driver: D) -> Self {
        Self { driver, spare: Lock::default() }
    }

    /// If the driver refuses, it gets the spare environments back and is asked again.
    pub(crate) fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.driver.allocate(size, kind).or_else(|refusal| {
            let spare = mem::take(&mut *self.spare.lock());
            // SAFETY: no work uses a spare environment, and its block came from the driver.
            let free = |environment: &LaunchEnvironment| unsafe { self.driver.free(environment.block) };
            let has_freed = !spare.is_empty() && spare.iter().try_for_each(free).is_ok();
            if has_freed { self.driver.allocate(size, kind) } else { Err(refusal) }
        })
    }

    /// An environment whose block is large enough, and if possible one that needs no upload.
    pub(crate) fn acquire(&self, layout: &Layout) -> Result<LaunchEnvironment> {
        let (bytes, mut spare) = (layout.block_bytes(), self.spare.lock());
        let ready = spare.iter().rposition(|environment| environment.suits(layout));
        if let Some(index) = ready.or_else(|| spare.iter().rposition(|environment| environment.bytes >= bytes)) {
            return Ok(spare.remove(index));
        }
        // A larger block serves the smaller one's launches too.
        let too_small = spare.pop();
        drop(spare);
        // SAFETY: no work uses a spare environment, and its block came from the driver.
        too_small.map_or(Ok(()), |environment| unsafe { self.driver.free(environment.block) })?;
        // Rounding up bounds how often that happens.
        let bytes = if bytes <= D::SPARE_ENVIRONMENT_BYTES / 2 { bytes.next_power_of_two() } else { bytes };
        Ok(LaunchEnvironment::new(self.allocate(bytes, MemoryKind::Device)?, bytes))
    }

    /// # Safety
    /// The environment came from `acquire`, and each kernel that got it has ended.
    pub(crate) unsafe fn release(&self, environment: LaunchEnvironment) -> Result<()> {
        let mut spare = self.spare.lock();
        let held: usize = spare.iter().map(|environment| environment.bytes).sum();
        if held + environment.bytes <= D::SPARE_ENVIRONMENT_BYTES {
            spare.push(environment);
            return Ok(());
        }
        drop(spare);
        // SAFETY: `acquire` had the block from the driver, and by the contract above no kernel still uses it.
        unsafe { self.driver.free(environment.block) }
    }
}
