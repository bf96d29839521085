//! Transfers as calls to a plugin: one by one, or through a ring of staging buffers.

use super::{
    Device, MemoryKind,
    memory::staging::{self, Content, Cursor, LARGEST_STAGED, Runs},
    plugin::Queue,
    run_ahead,
};
use crate::{
    base::{Cause, Error, Result, Span, host_memory},
    map::{Items, Plan, Rows, StridedTransfer, Transfer, WORD},
};
use omptarget_ffi::{self as ffi, TGT_TO_DEVICE, TGT_TO_HOST};
use std::{collections::VecDeque, mem, ops::Range, ptr};

/// From this size a host range is checked before the copy, since other threads may share that. Smaller ones fault.
const SMALLEST_CHECKED: usize = 256 << 10;
/// With this many staging buffers in flight, or bytes, the oldest buffer is waited for and used again.
const MAX_BUFFERS: usize = 64;
const MAX_STAGED_BYTES: usize = 4 << 20;
/// Large copies go in pieces of this size: a driver call then costs a few percent, and a piece fits the CPU's cache.
const PIECE_BYTES: usize = 1 << 20;
/// One piece for the host, one for the device, and one to absorb jitter.
const MAX_PIECES: usize = 3;
const CACHE_LINE: usize = 64;

/// A queue, and all that its pending work refers to.
#[derive(Default)]
pub struct Transfers {
    pub queue: Queue,
    copies: Vec<ffi::__tgt_copy>,
    runs: Runs,
    /// The oldest first.
    buffers: VecDeque<Buffer>,
    /// The unused part of the last buffer.
    room: Range<usize>,
    /// A small buffer outside the ring, which is all that most constructs need, or 0; and its unused part.
    small_buffer: usize,
    small_room: Range<usize>,
    /// The host's share of each download, the oldest first.
    deliveries: VecDeque<HostCopy>,
    /// The program goes on before the wait, so no copy may refer to its memory.
    outlasts_call: bool,
}

struct Buffer {
    memory: Range<usize>,
    /// Follows the buffer's copies in the queue, unless the buffer is the last. 0 if there is none.
    event: usize,
}

/// Rows of the program's memory, and their packed form in a staging buffer.
struct HostCopy {
    host: usize,
    staged: usize,
    rows: Rows,
}

impl HostCopy {
    #[inline]
    fn run(&self, direction: u32) {
        let Rows { width, count, pitch } = self.rows;
        for row in 0..count {
            let copy = copy_of(direction, self.host + row * pitch, self.staged + row * width, width);
            // SAFETY: `reserve` gave the staged bytes, and OpenMP requires the program's to be valid. A null pointer of
            // the program's must fault, for the handler to name it, where Rust's copy would panic in a debug build.
            unsafe { libc::memcpy(copy.to, copy.from, width) };
        }
    }
}

fn one_row(size: usize) -> Rows {
    Rows { width: size, count: 1, pitch: size }
}

/// Moves one construct's or routine's data.
pub struct Mover<'a> {
    pub device: &'static Device,
    pub state: &'a mut Transfers,
    pub arena: usize,
    /// On a thread that should not keep a core busy.
    pub is_deferred: bool,
}

#[inline]
fn copy_of(direction: u32, host: usize, device: usize, size: usize) -> ffi::__tgt_copy {
    let (to, from) = if direction == TGT_TO_DEVICE { (device, host) } else { (host, device) };
    ffi::__tgt_copy { to: to as *mut _, from: from as *const _, size: size as u64 }
}

#[inline]
pub fn check_host_range(begin: usize, size: usize) -> Result<()> {
    let range = begin..begin.saturating_add(size);
    let is_bad = begin < host_memory::NULL_PAGE || size >= SMALLEST_CHECKED && !host_memory::is_mapped(&range);
    if is_bad { Err(Cause::BadHostMemory(Span(range)).into()) } else { Ok(()) }
}

/// A plugin does not say which copy of a batch failed.
#[cold]
fn name_if_alone(error: Error, transfers: &[Transfer], items: &dyn Items) -> Error {
    if let [only] = transfers { error.about(items.get(only.item as usize).name) } else { error }
}

impl Mover<'_> {
    /// The size of a buffer for small transfers, or 0 if they are not staged.
    #[inline]
    fn staging_bytes(&self) -> usize {
        match self.device.properties().staging_bytes {
            0 if self.state.outlasts_call => MAX_STAGED_BYTES / MAX_BUFFERS,
            bytes => bytes,
        }
    }

    /// The plan's addresses are valid while it has its pins, and the caller waits before it unpins them.
    #[inline]
    pub fn transfer(&mut self, direction: u32, plan: &Plan, items: &dyn Items) -> Result<()> {
        match direction {
            TGT_TO_DEVICE => self.transfer_in::<TGT_TO_DEVICE>(plan, items),
            _ => self.transfer_in::<TGT_TO_HOST>(plan, items),
        }
    }

    #[inline(never)]
    fn transfer_in<const DIRECTION: u32>(&mut self, plan: &Plan, items: &dyn Items) -> Result<()> {
        let direction = DIRECTION;
        let (transfers, strided) = if direction == TGT_TO_DEVICE {
            (&plan.uploads, &plan.strided_uploads)
        } else {
            (&plan.downloads, &plan.strided_downloads)
        };
        let room = if self.state.small_buffer == 0 { self.staging_bytes() } else { self.state.small_room.len() };
        match staging::single_run(plan, direction == TGT_TO_DEVICE, room) {
            Some(run) => {
                self.stage_at_once(direction, run, transfers).map_err(|error| name_if_alone(error, transfers, items))
            }
            None => self.transfer_each(direction, plan, transfers, strided, items),
        }
    }

    #[inline(never)]
    fn transfer_each(
        &mut self,
        direction: u32,
        plan: &Plan,
        transfers: &[Transfer],
        strided: &[StridedTransfer],
        items: &dyn Items,
    ) -> Result<()> {
        let is_staged = self.staging_bytes() != 0;
        let about = |error: Error, transfer: &Transfer| error.about(items.get(transfer.item as usize).name);
        if plan.bytes >= SMALLEST_CHECKED || is_staged {
            transfers.iter().try_for_each(|it| check_host_range(it.host, it.size).map_err(|error| about(error, it)))?;
        }
        let name_if_alone = |error| name_if_alone(error, transfers, items);
        if is_staged {
            self.staged(direction, plan).map_err(name_if_alone)?;
        } else {
            let moved = self.batch(direction, transfers.iter().map(|t| copy_of(direction, t.host, t.device, t.size)));
            moved.map_err(name_if_alone)?;
            if direction == TGT_TO_DEVICE && !plan.patches.is_empty() {
                let words =
                    plan.patches.iter().map(|it| copy_of(direction, &raw const it.value as usize, it.device, WORD));
                self.batch(direction, words)?;
            }
        }
        strided.iter().try_for_each(|StridedTransfer(span, rows)| {
            self.rows(direction, span.host, span.device, *rows, rows.pitch).map_err(|error| about(error, span))
        })
    }

    #[inline]
    fn batch(&mut self, direction: u32, copies: impl Iterator<Item = ffi::__tgt_copy>) -> Result<()> {
        copies.for_each(|copy| self.state.copies.push(copy));
        self.flush(direction)
    }

    /// Queues the listed copies.
    #[inline]
    fn flush(&mut self, direction: u32) -> Result<()> {
        let Transfers { copies, queue, .. } = &mut *self.state;
        if copies.is_empty() {
            return Ok(());
        }
        // SAFETY: the copies are a plan's, or lead to staging buffers that are kept until the wait.
        let outcome = unsafe { self.device.driver().copy_all(direction, copies, queue) };
        copies.clear();
        outcome
    }

    pub fn copy(&mut self, direction: u32, host: usize, device: usize, size: usize) -> Result<()> {
        self.rows(direction, host, device, one_row(size), size)
    }

    /// `rows.pitch` is the host's, and `pitch` the device's. Both sides stay valid until the wait.
    #[inline(never)]
    pub fn rows(&mut self, direction: u32, host: usize, device: usize, rows: Rows, pitch: usize) -> Result<()> {
        if self.must_stage(host, rows) {
            self.stage_rows(direction, host, device, rows, pitch)
        } else {
            self.queue_rows(direction, host, device, rows, pitch)
        }
    }

    fn must_stage(&self, host: usize, Rows { width, count, pitch }: Rows) -> bool {
        let is_pinned = || self.device.driver().is_pinned(host, (count - 1) * pitch + width);
        width * count != 0 && (self.state.outlasts_call || self.device.properties().wants_pinned_copies && !is_pinned())
    }

    /// In pieces, each of which is a group of whole rows or a part of one long row.
    fn stage_rows(&mut self, direction: u32, host: usize, device: usize, rows: Rows, pitch: usize) -> Result<()> {
        let group = (PIECE_BYTES / rows.width).max(1);
        for row in (0..rows.count).step_by(group) {
            for column in (0..rows.width).step_by(PIECE_BYTES) {
                let (width, count) = (PIECE_BYTES.min(rows.width - column), group.min(rows.count - row));
                let (piece, staged) = (Rows { width, count, ..rows }, self.reserve(direction, width * count)?);
                self.copy_on_host(direction, HostCopy { host: host + row * rows.pitch + column, staged, rows: piece });
                let device = device + row * pitch + column;
                self.queue_rows(direction, staged, device, Rows { pitch: width, ..piece }, pitch)
                    .inspect_err(|_| self.abandon())?;
            }
        }
        Ok(())
    }

    fn queue_rows(&mut self, direction: u32, host: usize, device: usize, rows: Rows, pitch: usize) -> Result<()> {
        const ROWS_IN_A_BATCH: usize = 4096;
        let ffi::__tgt_copy { to, from, .. } = copy_of(direction, host, device, 0);
        let (driver, queue) = (self.device.driver(), &mut self.state.queue);
        if rows.count == 1 {
            // SAFETY: the row is the program's or in a staging buffer, and both are kept until the wait.
            return unsafe { driver.copy(direction, to as usize, from as usize, rows.width, queue) };
        }
        let (to_pitch, from_pitch) = if direction == TGT_TO_DEVICE { (pitch, rows.pitch) } else { (rows.pitch, pitch) };
        let (width, to_pitch, from_pitch) = (rows.width as u64, to_pitch as u64, from_pitch as u64);
        let copy = ffi::__tgt_strided_copy { to, from, width, rows: rows.count as u64, to_pitch, from_pitch };
        // SAFETY: the rows are the program's or in a staging buffer, and both are kept until the wait.
        if unsafe { driver.copy_rows(direction, &copy, queue)? } {
            return Ok(());
        }
        (0..rows.count).step_by(ROWS_IN_A_BATCH).try_for_each(|first| {
            let numbers = first..rows.count.min(first + ROWS_IN_A_BATCH);
            self.batch(
                direction,
                numbers.map(|row| copy_of(direction, host + row * rows.pitch, device + row * pitch, rows.width)),
            )
        })
    }

    /// One copy for all the transfers. If they are downloads, no others follow before the wait.
    #[inline(always)]
    fn stage_at_once(&mut self, direction: u32, run: Range<usize>, transfers: &[Transfer]) -> Result<()> {
        if self.state.small_buffer == 0 {
            let (memory, bytes) = (self.device.memory(MemoryKind::Host), self.staging_bytes().min(LARGEST_STAGED));
            let buffer = memory.pool.take_buffer(self.arena, bytes, CACHE_LINE, &memory)?;
            (self.state.small_buffer, self.state.small_room) = (buffer, buffer..buffer + bytes);
        }
        let buffer = self.state.small_room.start;
        self.state.small_room.start = (buffer + run.len()).next_multiple_of(CACHE_LINE);
        let copies = transfers.iter().map(|it| HostCopy {
            host: it.host,
            staged: buffer + (it.device - run.start),
            rows: one_row(it.size),
        });
        if direction == TGT_TO_DEVICE {
            copies.for_each(|copy| copy.run(TGT_TO_DEVICE));
        } else {
            copies.for_each(|copy| self.state.deliveries.push_back(copy));
        }
        let ffi::__tgt_copy { to, from, .. } = copy_of(direction, buffer, run.start, 0);
        // SAFETY: the run lies in the plan's storage, and the buffer is kept until the wait.
        unsafe { self.device.driver().copy(direction, to as usize, from as usize, run.len(), &mut self.state.queue) }
            .inspect_err(|_| self.abandon())
    }

    #[inline(never)]
    fn staged(&mut self, direction: u32, plan: &Plan) -> Result<()> {
        let buffer_bytes = self.staging_bytes();
        let mut runs = mem::take(&mut self.state.runs);
        if direction == TGT_TO_DEVICE {
            runs.of_uploads(plan, buffer_bytes)
        } else {
            runs.of_downloads(plan, buffer_bytes)
        }
        let outcome = runs.runs.iter().try_for_each(|run| {
            if let Some(host) = runs.direct(run, buffer_bytes) {
                let (device, size) = (run.device.start, run.device.len());
                if self.must_stage(host, one_row(size)) {
                    return self.stage_rows(direction, host, device, one_row(size), size);
                }
                self.state.copies.push(copy_of(direction, host, device, size));
                return Ok(());
            }
            let mut cursor = Cursor::new(&runs.pieces[run.pieces.clone()]);
            let mut windows =
                run.device.clone().step_by(buffer_bytes).map(|start| start..run.device.end.min(start + buffer_bytes));
            windows.try_for_each(|window| self.stage(direction, &window, &mut cursor))
        });
        self.state.runs = runs;
        outcome.and_then(|()| self.flush(direction)).inspect_err(|_| self.abandon())
    }

    /// After a failure, what was to come out of the buffers may not be there.
    #[cold]
    fn abandon(&mut self) {
        self.state.copies.clear();
        self.state.deliveries.clear();
    }

    /// One copy between a window of device memory and a staging buffer.
    fn stage(&mut self, direction: u32, window: &Range<usize>, cursor: &mut Cursor<'_>) -> Result<()> {
        let buffer = self.reserve(direction, window.len())?;
        cursor.visit(window, |piece, part| {
            let (staged, skipped) = (buffer + (part.start - window.start), part.start - piece.device);
            let host = match &piece.content {
                Content::Host(host) => host + skipped,
                Content::Word(word) => ptr::from_ref(word) as usize + skipped,
            };
            self.copy_on_host(direction, HostCopy { host, staged, rows: one_row(part.len()) });
        });
        self.state.copies.push(copy_of(direction, buffer, window.start, window.len()));
        Ok(())
    }

    /// An upload's bytes are read now, and a download's are written once the device has filled the buffer.
    fn copy_on_host(&mut self, direction: u32, copy: HostCopy) {
        if direction == TGT_TO_HOST { self.state.deliveries.push_back(copy) } else { copy.run(direction) }
    }

    fn reserve(&mut self, direction: u32, size: usize) -> Result<usize> {
        if self.state.room.len() < size {
            self.next_buffer(direction, size).inspect_err(|_| self.abandon())?;
        }
        let start = self.state.room.start;
        self.state.room.start = (start + size).next_multiple_of(CACHE_LINE);
        Ok(start)
    }

    fn next_buffer(&mut self, direction: u32, size: usize) -> Result<()> {
        let (bytes, most) = match self.staging_bytes() {
            bytes if bytes < size => (PIECE_BYTES, MAX_PIECES),
            bytes => (bytes, MAX_STAGED_BYTES.div_ceil(bytes).clamp(2, MAX_BUFFERS)),
        };
        // A small buffer is not worth an event.
        if self.device.properties().wants_pinned_copies
            && self.state.buffers.back().is_some_and(|last| last.memory.len() >= PIECE_BYTES)
        {
            self.flush(direction)?;
            let Transfers { buffers, queue, .. } = &mut *self.state;
            let last = buffers.len() - 1;
            // SAFETY: a buffer's event is 0 or comes from here, and lives until `finish` takes the buffer away.
            unsafe { self.device.driver().record_event(&mut buffers[last].event, queue) }?;
        }
        if self.state.buffers.len() >= most {
            let oldest = &self.state.buffers[0];
            if oldest.event != 0 && oldest.memory.len() == bytes {
                self.state.room = self.empty_buffer(0)?;
                self.state.buffers.rotate_left(1);
                return Ok(());
            }
            self.flush(direction).and_then(|()| self.wait())?;
        }
        let memory = self.device.memory(MemoryKind::Host);
        let buffer = memory.pool.allocator(self.arena, &memory).allocate_user(bytes, CACHE_LINE)?;
        self.state.room = buffer..buffer + bytes;
        self.state.buffers.push_back(Buffer { memory: self.state.room.clone(), event: 0 });
        Ok(())
    }

    /// Waits for the event of a buffer, makes its deliveries if they are the oldest, and returns its memory.
    fn empty_buffer(&mut self, index: usize) -> Result<Range<usize>> {
        let Transfers { buffers, deliveries, .. } = &mut *self.state;
        let Buffer { memory, event } = &buffers[index];
        // SAFETY: both callers have seen that the buffer has an event, which lives as long as it does.
        unsafe { self.device.driver().wait_for_event(*event) }?;
        let count = deliveries.iter().take_while(|delivery| memory.contains(&delivery.staged)).count();
        deliveries.drain(..count).for_each(|delivery| delivery.run(TGT_TO_HOST));
        Ok(memory.clone())
    }

    pub fn outlasts_call(&self) -> bool {
        self.state.outlasts_call
    }

    /// Whether all that was queued has reached its place.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.state.queue.queue as usize | self.state.buffers.len() | self.state.small_buffer == 0
    }

    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        if self.is_idle() { Ok(()) } else { self.finish() }
    }

    #[inline(never)]
    fn finish(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        // The host empties the older buffers while the device fills the last.
        for index in 1..self.state.buffers.len() {
            let Buffer { memory, event } = &self.state.buffers[index - 1];
            let is_next = self.state.deliveries.front().is_some_and(|next| memory.contains(&next.staged));
            if is_next && *event != 0 && !self.is_deferred {
                outcome = outcome.and_then(|()| self.empty_buffer(index - 1).map(drop));
            }
        }
        let (driver, Transfers { queue, deliveries, buffers, room, small_buffer, .. }) =
            (self.device.driver(), &mut *self.state);
        outcome = outcome.and(if self.is_deferred { driver.wait_quietly(queue) } else { driver.wait(queue) });
        while let Some(delivery) = deliveries.pop_front() {
            if outcome.is_ok() {
                delivery.run(TGT_TO_HOST);
            }
        }
        let memory = self.device.memory(MemoryKind::Host);
        while let Some(buffer) = buffers.pop_front() {
            // SAFETY: the event is 0 or the buffer's own, and the buffer ends here.
            outcome = outcome.and(unsafe { driver.destroy_event(buffer.event) });
            memory.pool.allocator(self.arena, &memory).free_user(buffer.memory.start);
        }
        if *small_buffer != 0 {
            memory.pool.return_buffer(self.arena, mem::take(small_buffer), &memory);
        }
        *room = 0..0;
        outcome
    }
}

// SAFETY: a plugin's queue may pass between threads, and the copies' pointers are only handed to the plugin.
unsafe impl Send for Transfers {}

impl run_ahead::Queue for Mover<'_> {
    type Contents = Transfers;

    fn contents(&mut self) -> &mut Transfers {
        self.state
    }

    fn is_idle(&self) -> bool {
        self.is_idle()
    }

    fn set_outlasts_call(&mut self, outlasts: bool) {
        self.state.outlasts_call = outlasts;
        if !outlasts && !self.state.queue.queue.is_null() {
            self.device.driver().flush(&mut self.state.queue);
        }
    }

    fn record_event(&mut self, event: &mut usize) -> Result<()> {
        // SAFETY: the backlog's event is 0 or comes from here, and is never destroyed.
        unsafe { self.device.driver().record_event(event, &mut self.state.queue) }
    }

    fn wait_event(&mut self, event: usize) -> Result<()> {
        // SAFETY: the backlog has recorded the event, which is never destroyed.
        unsafe { self.device.driver().follow_event(event, &mut self.state.queue) }
    }

    fn wait(&mut self) -> Result<()> {
        self.wait()
    }
}
