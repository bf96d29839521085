//! Copies. Source and destination may overlap: the destination gets what the source held before the copy.

use omptarget_sdk::{Error, Result, Strided, support::thread_pool::ThreadPool};
use std::{
    ptr,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

/// A copy of this size would only flush the caches, and takes long enough to be worth waking other threads.
const LARGE: usize = 16 << 20;
/// A thread takes one huge page of a large copy at a time.
const PIECE: usize = 2 << 20;
/// This many threads saturate the memory channels.
const MAX_THREADS: usize = 8;

static COPIERS: ThreadPool = ThreadPool::new("omptarget-copy", MAX_THREADS - 1);

/// How many processors the calling thread may use.
fn usable_processors() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// # Safety
/// Both ranges are valid for `size` bytes.
#[inline]
pub unsafe fn contiguous(to: usize, from: usize, size: usize) {
    // SAFETY: both ranges are valid by this function's contract, and `large` is called only if they do not overlap.
    unsafe {
        if size < LARGE || to.abs_diff(from) < size {
            ptr::copy(from as *const u8, to as *mut u8, size);
        } else {
            large(to, from, size);
        }
    }
}

/// # Safety
/// Both ranges are valid for `size` bytes, and do not overlap.
#[inline(never)]
unsafe fn large(to: usize, from: usize, size: usize) {
    let next = AtomicUsize::new(0);
    let take_pieces = || {
        while let start = next.fetch_add(PIECE, Ordering::Relaxed)
            && start < size
        {
            // SAFETY: the piece lies in both ranges, and no other thread takes it.
            unsafe { stream((to + start) as *mut u8, (from + start) as *const u8, PIECE.min(size - start)) };
        }
    };
    let threads = usable_processors().min(MAX_THREADS).min(size / (2 * PIECE));
    // Without helpers this thread takes every piece.
    let _ = COPIERS.run_beside(threads - 1, &take_pieces, take_pieces);
}

/// Copies with non-temporal stores, which do not read the destination into the caches first.
///
/// # Safety
/// Both ranges are valid for `size` bytes, and do not overlap.
#[cfg(target_arch = "x86_64")]
unsafe fn stream(to: *mut u8, from: *const u8, size: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    const LINE: usize = 64;
    let head = to.align_offset(LINE).min(size);
    let tail = size - (size - head) % LINE;
    // SAFETY: every offset is below `size`, the streamed stores are aligned, and the fence follows them.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        let mut line = head;
        while line < tail {
            let (to, from) = (to.add(line).cast::<__m128i>(), from.add(line));
            let [a, b, c, d] = from.cast::<[__m128i; 4]>().read_unaligned();
            _mm_stream_si128(to, a);
            _mm_stream_si128(to.add(1), b);
            _mm_stream_si128(to.add(2), c);
            _mm_stream_si128(to.add(3), d);
            line += LINE;
        }
        _mm_sfence();
        ptr::copy_nonoverlapping(from.add(tail), to.add(tail), size - tail);
    }
}

/// # Safety
/// Both ranges are valid for `size` bytes, and do not overlap.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream(to: *mut u8, from: *const u8, size: usize) {
    // SAFETY: the ranges are valid and disjoint by this function's contract.
    unsafe { ptr::copy_nonoverlapping(from, to, size) }
}

/// # Safety
/// Every row is valid on both sides.
pub unsafe fn strided(copy: &Strided) -> Result<()> {
    let Some(last_row) = copy.rows.checked_sub(1) else { return Ok(()) };
    let end = |start, pitch| start + last_row * pitch + copy.width;
    // SAFETY: every row is valid by this function's contract, and `disjoint_rows` is called only without overlap.
    unsafe {
        if copy.to < end(copy.from, copy.from_pitch) && copy.from < end(copy.to, copy.to_pitch) {
            return through_buffer(copy);
        }
        disjoint_rows(copy);
    }
    Ok(())
}

/// # Safety
/// Every row is valid on both sides.
#[cold]
unsafe fn through_buffer(copy: &Strided) -> Result<()> {
    let mut buffer = Vec::<u8>::new();
    buffer
        .try_reserve_exact(copy.rows * copy.width)
        .map_err(|_| Error::new("out of memory for a copy between overlapping rows"))?;
    let packed = buffer.as_mut_ptr() as usize;
    // SAFETY: the buffer has room for every row, and overlaps neither side.
    unsafe {
        disjoint_rows(&Strided { to: packed, to_pitch: copy.width, ..*copy });
        disjoint_rows(&Strided { from: packed, from_pitch: copy.width, ..*copy });
    }
    Ok(())
}

/// # Safety
/// Every row is valid on both sides, and no source row overlaps a destination row.
unsafe fn disjoint_rows(copy: &Strided) {
    let &Strided { to, from, rows, to_pitch, from_pitch, .. } = copy;
    // In each arm below the width is a constant, so a row becomes one move.
    #[inline]
    unsafe fn each(rows: impl Iterator<Item = (usize, usize)>, width: usize) {
        // SAFETY: the rows come from `copy`, and are valid by the outer function's contract.
        rows.for_each(|(to, from)| unsafe { contiguous(to, from, width) });
    }
    let rows = (0..rows).map(|row| (to + row * to_pitch, from + row * from_pitch));
    // SAFETY: every arm passes the copy's own width, for which the rows are valid by this function's contract.
    unsafe {
        match copy.width {
            1 => each(rows, 1),
            2 => each(rows, 2),
            4 => each(rows, 4),
            8 => each(rows, 8),
            16 => each(rows, 16),
            width => each(rows, width),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(size: usize) -> Vec<u8> {
        let period: Vec<u8> = (0..251).collect();
        period.repeat(size.div_ceil(period.len()))
    }

    #[test]
    fn large_copies_move_exactly_their_bytes() {
        let before = pattern(2 * LARGE + 4 * PIECE);
        let apart = LARGE + 2 * PIECE;
        for (to, from, size) in
            [(apart, 0, LARGE), (3, apart + 1, LARGE + 1), (apart + 63, 7, LARGE + PIECE + 65), (5, 0, LARGE + 9)]
        {
            let (mut memory, mut expected) = (before.clone(), before.clone());
            expected.copy_within(from..from + size, to);
            let base = memory.as_mut_ptr() as usize;
            // SAFETY: both ranges lie in `memory`.
            unsafe { contiguous(base + to, base + from, size) };
            assert!(memory == expected, "{size} bytes from {from} to {to}");
        }
    }

    #[test]
    fn rows_of_every_width_move_even_when_they_overlap() {
        let before = pattern(2048);
        for width in 1..=20 {
            for (to, from, rows) in [(1024, 1, 9), (7, 0, 9), (0, 30, 9), (45, 3, 1), (0, 1024, 0)] {
                let (to_pitch, from_pitch) = (width + 5, width + 2);
                let (mut memory, mut expected) = (before.clone(), before.clone());
                for row in 0..rows {
                    expected[to + row * to_pitch..][..width]
                        .copy_from_slice(&before[from + row * from_pitch..][..width]);
                }
                let base = memory.as_mut_ptr() as usize;
                let copy = Strided { to: base + to, from: base + from, width, rows, to_pitch, from_pitch };
                // SAFETY: every row lies in `memory`.
                unsafe { strided(&copy) }.unwrap();
                assert_eq!(memory, expected, "{rows} rows of {width} bytes from {from} to {to}");
            }
        }
    }
}
