//! The structure behind a kernel's hidden argument, with the buffer for reductions across teams.
//!
//! A kernel leaves the structure's counters at zero, and a stream runs one kernel at a time. So each stream has one
//! structure, which is uploaded only when a launch needs other values in it.

use crate::{Geometry, Kernel, Stream, contiguous, kernel::Protocol, staging::Staging};
use omptarget_sdk::{MemoryKind, Result};

/// Tells the device runtime that there is no structure.
const ABSENT: u64 = u64::MAX;
/// The buffer follows the structure in one block, aligned for any item and off the counters' cache line.
const BUFFER_OFFSET: usize = 256;

#[derive(Default)]
pub(crate) struct LaunchEnvironment {
    block: usize,
    capacity: usize,
    /// What the structure holds on the device.
    uploaded: Option<[u64; 4]>,
}

impl LaunchEnvironment {
    /// The value of the hidden argument.
    #[inline]
    pub(crate) fn prepare<S: Stream>(
        &mut self,
        stream: &S,
        staging: &mut Staging<S::Event>,
        kernel: &Kernel,
        geometry: &Geometry,
    ) -> Result<u64> {
        let words = match kernel.protocol {
            Protocol::None | Protocol::FixedBuffer { bytes: 0 } => return Ok(ABSENT),
            Protocol::ItemPerTeam { item_bytes: 0 } if geometry.shared_bytes == 0 => return Ok(ABSENT),
            // Two counters, then the buffer.
            Protocol::FixedBuffer { bytes } => [0, self.buffer(stream, bytes as usize)?, 0, 0],
            // The buffer, memory in place of shared memory, a counter and the shared size, the kind of that stand-by.
            Protocol::ItemPerTeam { item_bytes } => {
                let buffer = self.buffer(stream, item_bytes as usize * geometry.teams[0] as usize)?;
                [buffer, 0, u64::from(geometry.shared_bytes) << 32, 0]
            }
        };
        if self.uploaded != Some(words) {
            self.uploaded = None;
            // SAFETY: the block is larger than the structure, and `upload` has read the words when it returns.
            unsafe { staging.upload(stream, &contiguous(self.block, words.as_ptr() as usize, size_of_val(&words))) }?;
            self.uploaded = Some(words);
        }
        Ok(self.block as u64)
    }

    /// After a failure, the upload may not have happened, or a kernel may have left its counters half-way.
    pub(crate) fn distrust(&mut self) {
        self.uploaded = None;
    }

    /// The address of a buffer of at least `bytes`.
    fn buffer(&mut self, stream: &impl Stream, bytes: usize) -> Result<u64> {
        if self.block == 0 || self.capacity < bytes {
            let old = std::mem::take(self);
            if old.block != 0 {
                stream.wait()?;
                // SAFETY: only this stream's work used the block.
                unsafe { stream.free(old.block) }?;
            }
            // Doubling bounds the number of waits, at the cost of at most the same memory again.
            let capacity = bytes.max(2 * old.capacity);
            *self = Self {
                block: stream.allocate(BUFFER_OFFSET + capacity, MemoryKind::Device)?,
                capacity,
                uploaded: None,
            };
        }
        Ok((self.block + BUFFER_OFFSET) as u64)
    }
}
