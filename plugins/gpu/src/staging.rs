//! Copies between pageable memory and the device, through a ring of pinned buffers.
//!
//! Copies share a buffer until it is full. Only then is an event recorded, so small work costs none.

use crate::{Stream, contiguous};
use omptarget_sdk::{Direction, MemoryKind, Result, Strided};
use std::ptr;

/// Large enough that the driver's calls cost a few percent of the copy, and small enough to stay in the CPU's cache.
const BUFFER_BYTES: usize = 2 << 20;
/// One for the host, one for the device, and one to absorb jitter.
const BUFFERS: usize = 3;
/// Pieces start on a cache line of their own.
const ALIGNMENT: usize = 64;

struct Buffer<E> {
    /// 0 until the first use.
    address: usize,
    used: usize,
    /// Recorded when the ring moves on from this buffer.
    event: Option<E>,
    /// Copies out of the buffer that the host owes, once the device has filled it.
    downloads: Vec<Strided>,
}

impl<E> Buffer<E> {
    /// The stream has passed all the buffer's copies.
    fn empty(&mut self) {
        for download in self.downloads.drain(..) {
            // SAFETY: `download` was promised the destination until now, and the source is in the buffer.
            unsafe { copy_on_host(&download) };
        }
        self.used = 0;
    }

    fn wait_and_empty(&mut self, stream: &impl Stream<Event = E>) -> Result<()> {
        if let Some(event) = self.event.as_ref().filter(|_| self.used > 0) {
            stream.wait_for(event)?;
            self.empty();
        }
        Ok(())
    }
}

pub(crate) struct Staging<E> {
    buffers: [Buffer<E>; BUFFERS],
    current: usize,
    in_use: bool,
    owes_downloads: bool,
}

impl<E> Staging<E> {
    pub(crate) fn new() -> Self {
        let unused = |_| Buffer { address: 0, used: 0, event: None, downloads: Vec::new() };
        Self { buffers: std::array::from_fn(unused), current: 0, in_use: false, owes_downloads: false }
    }

    /// # Safety
    /// The source is readable now, and the destination is device memory that outlasts the stream's work.
    pub(crate) unsafe fn upload(&mut self, stream: &impl Stream<Event = E>, copy: &Strided) -> Result<()> {
        self.complete_downloads(stream)?;
        pieces(copy).try_for_each(|piece| {
            let packed = self.reserve(stream, piece.width * piece.rows)?;
            // SAFETY: the caller vouches for the piece, and the reserved bytes are not reused before the stream passes.
            unsafe {
                copy_on_host(&Strided { to: packed, to_pitch: piece.width, ..piece });
                stream.copy(Direction::ToDevice, &Strided { from: packed, from_pitch: piece.width, ..piece })
            }
        })
    }

    /// # Safety
    /// The source is device memory, and both sides stay valid until `finish` has returned.
    pub(crate) unsafe fn download(&mut self, stream: &impl Stream<Event = E>, copy: &Strided) -> Result<()> {
        pieces(copy).try_for_each(|piece| {
            let packed = self.reserve(stream, piece.width * piece.rows)?;
            // SAFETY: the caller vouches for the piece, and the reserved bytes are not reused before the stream passes.
            unsafe { stream.copy(Direction::ToHost, &Strided { to: packed, to_pitch: piece.width, ..piece }) }?;
            self.buffers[self.current].downloads.push(Strided { from: packed, from_pitch: piece.width, ..piece });
            self.owes_downloads = true;
            Ok(())
        })
    }

    /// An upload must see what an earlier download wrote to the same host memory.
    #[inline]
    pub(crate) fn complete_downloads(&mut self, stream: &impl Stream<Event = E>) -> Result<()> {
        if self.owes_downloads { self.finish(stream) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn finish(&mut self, stream: &impl Stream<Event = E>) -> Result<()> {
        if !self.in_use {
            return stream.wait();
        }
        // Older buffers are emptied while the device still fills newer ones.
        let older = (1..BUFFERS).try_for_each(|age| {
            let buffer = &mut self.buffers[(self.current + age) % BUFFERS];
            if buffer.downloads.is_empty() { Ok(()) } else { buffer.wait_and_empty(stream) }
        });
        let outcome = older.and(stream.wait());
        for buffer in &mut self.buffers {
            if outcome.is_err() {
                // The buffer holds stale bytes, which must not reach the program.
                buffer.downloads.clear();
            }
            buffer.empty();
        }
        (self.current, self.in_use, self.owes_downloads) = (0, false, false);
        outcome
    }

    /// The address of `size` free bytes, which is at most a buffer's.
    fn reserve(&mut self, stream: &impl Stream<Event = E>, size: usize) -> Result<usize> {
        self.in_use = true;
        if self.buffers[self.current].used + size > BUFFER_BYTES {
            let next = (self.current + 1) % BUFFERS;
            stream.record(&mut self.buffers[self.current].event)?;
            self.buffers[next].wait_and_empty(stream)?;
            self.current = next;
        }
        let buffer = &mut self.buffers[self.current];
        if buffer.address == 0 {
            buffer.address = stream.allocate(BUFFER_BYTES, MemoryKind::Host)?;
        }
        let address = buffer.address + buffer.used;
        buffer.used += size.next_multiple_of(ALIGNMENT);
        Ok(address)
    }
}

/// The copy in pieces that each fit a buffer: groups of whole rows, or parts of one long row.
fn pieces(copy: &Strided) -> impl Iterator<Item = Strided> {
    let rows_at_once = (BUFFER_BYTES / copy.width.max(1)).max(1);
    (0..copy.rows).step_by(rows_at_once).flat_map(move |row| {
        (0..copy.width).step_by(BUFFER_BYTES).map(move |column| {
            let (to, from) = (copy.to + row * copy.to_pitch + column, copy.from + row * copy.from_pitch + column);
            match rows_at_once.min(copy.rows - row) {
                1 => contiguous(to, from, BUFFER_BYTES.min(copy.width - column)),
                rows => Strided { to, from, rows, ..*copy },
            }
        })
    })
}

/// # Safety
/// Both sides are host memory, and do not overlap.
pub unsafe fn copy_on_host(copy: &Strided) {
    for row in 0..copy.rows {
        let (to, from) = (copy.to + row * copy.to_pitch, copy.from + row * copy.from_pitch);
        // SAFETY: the caller's duty.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, copy.width) };
    }
}
