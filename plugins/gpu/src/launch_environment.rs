//! The structure behind a kernel's hidden argument, with the buffer for reductions across teams.
//!
//! A kernel leaves the structure's counters at zero, and a stream runs one kernel at a time. So each stream has one
//! structure, which is uploaded only when a launch needs other values in it.

use crate::{Geometry, Kernel, Stream, contiguous, kernel::Protocol, staging::Staging};
use omptarget_sdk::{Launch, MemoryKind, Result, ffi};

/// Tells the device runtime that there is no structure.
const ABSENT: u64 = u64::MAX;
/// The buffer follows the structure in one block, aligned for any item and off the counters' cache line.
const BUFFER_OFFSET: usize = 256;

/// A size that fails to allocate and cannot overflow a sum.
const BEYOND_ANY_MEMORY: usize = 1 << 60;

/// What a team gets when there is less shared memory than its `dyn_groupprivate` clause asks for.
#[derive(PartialEq, Clone, Copy)]
enum Fallback {
    Unused = 0,
    Null = 1,
    Global = 2,
}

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
        launch: &Launch<'_>,
    ) -> Result<u64> {
        let words = match kernel.protocol {
            Protocol::None | Protocol::FixedBuffer { bytes: 0 } => return Ok(ABSENT),
            Protocol::ItemPerTeam { item_bytes: 0 } if geometry.shared_bytes | launch.dynamic_shared_bytes == 0 => {
                return Ok(ABSENT);
            }
            // Two counters, then the buffer.
            Protocol::FixedBuffer { bytes } => [0, self.buffer(stream, bytes as usize)?, 0, 0],
            // The buffer, the fallback's memory, a counter beside the size of shared memory, and the kind of fallback.
            Protocol::ItemPerTeam { item_bytes } => {
                let (fallback, shared_bytes) = match launch.dynamic_shared_bytes {
                    wanted if wanted <= geometry.shared_bytes => (Fallback::Unused, geometry.shared_bytes),
                    wanted if launch.flags & ffi::TGT_LAUNCH_SHARED_OR_GLOBAL != 0 => (Fallback::Global, wanted),
                    _ => (Fallback::Null, 0),
                };
                let teams = geometry.teams.iter().fold(1usize, |teams, &count| teams.saturating_mul(count as usize));
                let for_teams = |bytes: u32| teams.saturating_mul(bytes as usize).min(BEYOND_ANY_MEMORY);
                let items = for_teams(item_bytes).next_multiple_of(BUFFER_OFFSET);
                let in_place_of_shared = if fallback == Fallback::Global { for_teams(shared_bytes) } else { 0 };
                let buffer = self.buffer(stream, items + in_place_of_shared)?;
                let memory = if fallback == Fallback::Global { buffer + items as u64 } else { 0 };
                [buffer, memory, u64::from(shared_bytes) << 32, fallback as u64]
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
