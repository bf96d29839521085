//! Copies between pageable memory and the device, through a ring of pinned buffers.
//!
//! The host fills or empties one buffer while the device works on another. Rows are packed, and copies share a buffer
//! until it is full. Only then is an event recorded, so small work costs none.

use crate::{Driver, Stream, copy::copy_on_host, pool::Pool};
use omptarget_sdk::{Direction, Result, Strided};
use std::mem;

/// One for the host, one for the device, and one to absorb jitter.
const BUFFERS: usize = 3;
/// Pieces start on a cache line of their own.
const ALIGNMENT: usize = 64;

struct Buffer<S: Stream> {
    /// 0 until it is borrowed.
    address: usize,
    used: usize,
    /// Recorded when the ring moves on from this buffer.
    event: Option<S::Event>,
    /// Copies out of the buffer that the host owes, once the device has filled it.
    downloads: Vec<Strided>,
}

impl<S: Stream> Buffer<S> {
    /// The stream has passed all the buffer's copies.
    fn empty(&mut self) {
        for download in self.downloads.drain(..) {
            // SAFETY: `download` was promised the destination until now, and the source is in the buffer.
            unsafe { copy_on_host(&download) };
        }
        self.used = 0;
    }

    fn wait_and_empty(&mut self, stream: &S) -> Result<()> {
        if let Some(event) = self.event.as_ref().filter(|_| self.used > 0) {
            stream.wait_for(event)?;
            self.empty();
        }
        Ok(())
    }
}

pub(crate) struct Staging<D: Driver> {
    buffers: [Buffer<D::Stream>; BUFFERS],
    current: usize,
}

impl<D: Driver> Staging<D> {
    pub(crate) fn new() -> Self {
        let unused = |_| Buffer { address: 0, used: 0, event: None, downloads: Vec::new() };
        Self { buffers: std::array::from_fn(unused), current: 0 }
    }

    /// # Safety
    /// The source is readable now, and the destination is device memory that outlasts the stream's work.
    pub(crate) unsafe fn upload(&mut self, pool: &Pool<D>, stream: &D::Stream, copy: &Strided) -> Result<()> {
        pieces(copy, D::BUFFER_BYTES).try_for_each(|piece| {
            let packed = self.reserve(pool, stream, piece.width * piece.rows)?;
            // SAFETY: the caller vouches for the piece, and the reserved bytes are not reused before the stream passes.
            unsafe {
                copy_on_host(&Strided { to: packed, to_pitch: piece.width, ..piece });
                stream.copy(Direction::ToDevice, &Strided { from: packed, from_pitch: piece.width, ..piece })
            }
        })
    }

    /// # Safety
    /// The source is device memory, and both sides stay valid until `finish` has returned.
    pub(crate) unsafe fn download(&mut self, pool: &Pool<D>, stream: &D::Stream, copy: &Strided) -> Result<()> {
        pieces(copy, D::BUFFER_BYTES).try_for_each(|piece| {
            let packed = self.reserve(pool, stream, piece.width * piece.rows)?;
            // SAFETY: the caller vouches for the piece, and the reserved bytes are not reused before the stream passes.
            unsafe { stream.copy(Direction::ToHost, &Strided { to: packed, to_pitch: piece.width, ..piece }) }?;
            self.buffers[self.current].downloads.push(Strided { from: packed, from_pitch: piece.width, ..piece });
            Ok(())
        })
    }

    /// Waits for the stream, completes the downloads and returns the buffers. After a failure they hold stale bytes and
    /// may still be in use, so the ring must not be used again.
    #[inline]
    pub(crate) fn finish(&mut self, pool: &Pool<D>, stream: &D::Stream) -> Result<()> {
        if self.buffers[0].address == 0 {
            return stream.wait();
        }
        // Older buffers are emptied while the device still fills newer ones.
        for age in 1..BUFFERS {
            let buffer = &mut self.buffers[(self.current + age) % BUFFERS];
            if !buffer.downloads.is_empty() {
                buffer.wait_and_empty(stream)?;
            }
        }
        stream.wait()?;
        self.current = 0;
        self.buffers.iter_mut().for_each(Buffer::empty);
        // The first goes last, to be lent next while it is in the CPU's cache.
        let borrowed = self.buffers.iter_mut().rev().map(|buffer| mem::take(&mut buffer.address));
        // SAFETY: the stream has passed all the buffers' copies.
        borrowed.filter(|&address| address != 0).try_for_each(|address| unsafe { pool.take_back_buffer(address) })
    }

    /// The address of `size` free bytes, which is at most a buffer's.
    fn reserve(&mut self, pool: &Pool<D>, stream: &D::Stream, size: usize) -> Result<usize> {
        if self.buffers[self.current].used + size > D::BUFFER_BYTES {
            let next = (self.current + 1) % BUFFERS;
            stream.record(&mut self.buffers[self.current].event)?;
            self.buffers[next].wait_and_empty(stream)?;
            self.current = next;
        }
        let buffer = &mut self.buffers[self.current];
        if buffer.address == 0 {
            buffer.address = pool.lend_buffer()?;
        }
        let address = buffer.address + buffer.used;
        buffer.used += size.next_multiple_of(ALIGNMENT);
        Ok(address)
    }
}

/// The copy in pieces that each fit a buffer: groups of whole rows, or parts of one long row.
fn pieces(copy: &Strided, buffer_bytes: usize) -> impl Iterator<Item = Strided> {
    copy.row_groups((buffer_bytes / copy.width).max(1)).flat_map(move |group| {
        (0..group.width).step_by(buffer_bytes).map(move |column| match group.rows {
            1 => Strided::contiguous(group.to + column, group.from + column, buffer_bytes.min(group.width - column)),
            _ => group,
        })
    })
}
