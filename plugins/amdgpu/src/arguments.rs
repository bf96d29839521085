//! Host memory for the arguments of a stream's pending kernels.

use crate::{hsa::Outcome, memory::Memory};
use std::{mem, ops::Range};

/// Room for some 60 kernels.
const BUFFER_BYTES: usize = 32 << 10;
/// A cache line of the GPU. No parameter needs more.
const ALIGNMENT: usize = 128;

/// It is used again and never freed.
pub(crate) type Buffer = Range<usize>;

#[derive(Default)]
pub(crate) struct Arguments {
    current: Buffer,
    used: usize,
    /// No pending kernel has its arguments in these.
    spare: Vec<Buffer>,
}

impl Arguments {
    /// The address of that many bytes, unless the current buffer lacks room.
    #[inline]
    pub(crate) fn take(&mut self, size: usize) -> Option<usize> {
        let (start, size) = (self.current.start + self.used, size.max(1).next_multiple_of(ALIGNMENT));
        (size <= self.current.end - start).then(|| self.used += size).map(|()| start)
    }

    /// Goes on to a buffer that has room for `size` bytes. It gives the last one, for `release`.
    #[cold]
    pub(crate) fn replace_buffer(&mut self, size: usize, memory: &Memory) -> Outcome<Buffer> {
        let size = size.max(BUFFER_BYTES).next_power_of_two();
        let next = match self.spare.iter().position(|buffer| buffer.len() >= size) {
            Some(index) => self.spare.swap_remove(index),
            None => memory.allocate_arguments(size).map(|start| start..start + size)?,
        };
        self.used = 0;
        Ok(mem::replace(&mut self.current, next))
    }

    /// Each kernel that had its arguments there has ended.
    pub(crate) fn release(&mut self, buffer: Buffer) {
        self.spare.extend(Some(buffer).filter(|buffer| !buffer.is_empty()));
    }

    /// All kernels have ended.
    #[inline]
    pub(crate) fn restart(&mut self) {
        self.used = 0;
    }
}
