//! A plan's transfers as calls to a plugin: one by one, or packed through staging buffers.

use crate::{
    base::{
        error::{Cause, Error, Result, Span},
        host_memory,
    },
    device::{
        Device, MemoryKind,
        memory::staging::{Content, Cursor, Runs},
        plugin::Queue,
    },
    map::{Item, Plan, Rows, StridedTransfer, Transfer, WORD},
};
use omptarget_ffi::{self as ffi, TGT_TO_DEVICE, TGT_TO_HOST};
use std::{ops::Range, ptr};

/// From this size a host range is checked before the copy, which other threads may share. Smaller ones just fault.
const SMALLEST_CHECKED: usize = 256 << 10;
/// With more staging buffers in flight than this, or more bytes, the queue is drained so that they can be reused.
const MOST_BUFFERS: usize = 64;
const MOST_STAGED_BYTES: usize = 4 << 20;

/// A queue, and all that its pending work refers to.
#[derive(Default)]
pub struct Transfers {
    pub queue: Queue,
    copies: Vec<ffi::__tgt_copy>,
    runs: Runs,
    buffers: Vec<usize>,
    /// The unused part of the last buffer.
    room: Range<usize>,
    /// From staging buffers to the program's memory, once the queue is done.
    deliveries: Vec<ffi::__tgt_copy>,
}

/// Moves one construct's or routine's data.
pub struct Mover<'a> {
    pub device: &'static Device,
    pub state: &'a mut Transfers,
    pub lane: usize,
    /// On a thread that should not keep a core busy.
    pub is_deferred: bool,
}

#[inline(always)]
fn copy_of(direction: u32, host: usize, device: usize, size: usize) -> ffi::__tgt_copy {
    let (to, from) = if direction == TGT_TO_DEVICE { (device, host) } else { (host, device) };
    ffi::__tgt_copy { to: to as *mut _, from: from as *const _, size: size as u64 }
}

pub fn check_host_range(begin: usize, size: usize) -> Result<()> {
    let range = begin..begin.saturating_add(size);
    let is_bad = begin < host_memory::NULL_PAGE || size >= SMALLEST_CHECKED && !host_memory::is_mapped(&range);
    if is_bad { Err(Cause::BadHostMemory(Span(range)).into()) } else { Ok(()) }
}

impl Mover<'_> {
    /// The plan's addresses are valid while it has its pins, and the caller waits before it lets go.
    #[inline(always)]
    pub fn transfer(&mut self, direction: u32, plan: &Plan, items: &[Item]) -> Result<()> {
        let (transfers, strided) = if direction == TGT_TO_DEVICE {
            (&plan.uploads, &plan.strided_uploads)
        } else {
            (&plan.downloads, &plan.strided_downloads)
        };
        if plan.bytes >= SMALLEST_CHECKED || self.device.properties.staging_bytes != 0 {
            check_all(transfers, items)?;
        }
        if self.device.properties.staging_bytes != 0 {
            self.staged(direction, plan).map_err(|error| name_if_alone(error, transfers, items))?;
        } else {
            let moved = self.batch(direction, transfers.iter().map(|t| copy_of(direction, t.host, t.device, t.size)));
            moved.map_err(|error| name_if_alone(error, transfers, items))?;
            if direction == TGT_TO_DEVICE && !plan.patches.is_empty() {
                self.patches(plan)?;
            }
        }
        strided.iter().try_for_each(|StridedTransfer(span, rows)| {
            self.rows(direction, span.host, span.device, *rows, rows.pitch)
                .map_err(|error| error.about(items[span.item as usize].name))
        })
    }

    fn patches(&mut self, plan: &Plan) -> Result<()> {
        let copies = plan
            .patches
            .iter()
            .map(|patch| copy_of(TGT_TO_DEVICE, &raw const patch.value as usize, patch.device, WORD));
        self.batch(TGT_TO_DEVICE, copies)
    }

    #[inline(always)]
    fn batch(&mut self, direction: u32, copies: impl Iterator<Item = ffi::__tgt_copy>) -> Result<()> {
        copies.for_each(|copy| self.state.copies.push(copy));
        self.flush(direction)
    }

    /// Queues the listed copies.
    #[inline(always)]
    fn flush(&mut self, direction: u32) -> Result<()> {
        let Transfers { copies, queue, .. } = &mut *self.state;
        if copies.is_empty() {
            return Ok(());
        }
        // SAFETY: the copies are a plan's, or lead to staging buffers that are kept until the wait.
        let outcome = unsafe { self.device.driver.copy_all(direction, copies, queue) };
        copies.clear();
        outcome
    }

    /// `rows.pitch` is the host's.
    #[inline(never)]
    pub fn rows(&mut self, direction: u32, host: usize, device: usize, rows: Rows, device_pitch: usize) -> Result<()> {
        const ROWS_IN_A_BATCH: usize = 4096;
        let ffi::__tgt_copy { to, from, .. } = copy_of(direction, host, device, 0);
        let (to_pitch, from_pitch) =
            if direction == TGT_TO_DEVICE { (device_pitch, rows.pitch) } else { (rows.pitch, device_pitch) };
        let (width, to_pitch, from_pitch) = (rows.width as u64, to_pitch as u64, from_pitch as u64);
        let copy = ffi::__tgt_strided_copy { to, from, width, rows: rows.count as u64, to_pitch, from_pitch };
        // SAFETY: the caller's rows are valid until the wait.
        if unsafe { self.device.driver.copy_strided(direction, &copy, &mut self.state.queue)? } {
            return Ok(());
        }
        (0..rows.count).step_by(ROWS_IN_A_BATCH).try_for_each(|first| {
            let numbers = first..rows.count.min(first + ROWS_IN_A_BATCH);
            self.batch(
                direction,
                numbers.map(|row| copy_of(direction, host + row * rows.pitch, device + row * device_pitch, rows.width)),
            )
        })
    }

    #[inline(never)]
    fn staged(&mut self, direction: u32, plan: &Plan) -> Result<()> {
        let buffer_bytes = self.device.properties.staging_bytes;
        let mut runs = std::mem::take(&mut self.state.runs);
        if direction == TGT_TO_DEVICE {
            runs.of_uploads(plan, buffer_bytes)
        } else {
            runs.of_downloads(plan, buffer_bytes)
        }
        let outcome = runs.runs.iter().try_for_each(|run| {
            if let Some(host) = runs.direct(run, buffer_bytes) {
                self.state.copies.push(copy_of(direction, host, run.device.start, run.device.len()));
                return Ok(());
            }
            let mut cursor = Cursor::new(&runs.pieces[run.pieces.clone()]);
            let mut windows =
                run.device.clone().step_by(buffer_bytes).map(|start| start..run.device.end.min(start + buffer_bytes));
            windows.try_for_each(|window| self.stage(direction, &window, &mut cursor))
        });
        self.state.runs = runs;
        outcome.and_then(|()| self.flush(direction)).inspect_err(|_| {
            // What was to come out of the buffers is not there.
            self.state.copies.clear();
            self.state.deliveries.clear();
        })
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
            if direction == TGT_TO_HOST {
                return self.state.deliveries.push(copy_of(direction, host, staged, part.len()));
            }
            // SAFETY: the part lies in the window, for which the buffer has room, and in the piece, which is readable.
            unsafe { ptr::copy_nonoverlapping(host as *const u8, staged as *mut u8, part.len()) };
        });
        self.state.copies.push(copy_of(direction, buffer, window.start, window.len()));
        Ok(())
    }

    fn reserve(&mut self, direction: u32, size: usize) -> Result<usize> {
        const CACHE_LINE: usize = 64;
        if self.state.room.len() < size {
            let buffer_bytes = self.device.properties.staging_bytes;
            let held = self.state.buffers.len();
            if held >= MOST_BUFFERS || held >= 2 && held * buffer_bytes >= MOST_STAGED_BYTES {
                self.flush(direction).and_then(|()| self.wait())?;
            }
            let memory = self.device.memory(MemoryKind::Host);
            let buffer = memory.pool.session(self.lane, &memory).allocate_user(buffer_bytes, CACHE_LINE)?;
            self.state.buffers.push(buffer);
            self.state.room = buffer..buffer + buffer_bytes;
        }
        let start = self.state.room.start;
        self.state.room.start = (start + size).next_multiple_of(CACHE_LINE);
        Ok(start)
    }

    /// Whether all that was queued has reached its place.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.state.queue.queue as usize | self.state.buffers.len() == 0
    }

    #[inline(always)]
    pub fn wait(&mut self) -> Result<()> {
        if self.is_idle() { Ok(()) } else { self.finish() }
    }

    #[inline(never)]
    fn finish(&mut self) -> Result<()> {
        let (driver, state) = (&self.device.driver, &mut *self.state);
        let outcome =
            if self.is_deferred { driver.wait_quietly(&mut state.queue) } else { driver.wait(&mut state.queue) };
        for delivery in state.deliveries.drain(..).filter(|_| outcome.is_ok()) {
            // SAFETY: the device has filled the buffer, and the plan's host range is the program's.
            unsafe { ptr::copy_nonoverlapping(delivery.from.cast::<u8>(), delivery.to.cast(), delivery.size as usize) };
        }
        if !state.buffers.is_empty() {
            let memory = self.device.memory(MemoryKind::Host);
            let mut session = memory.pool.session(self.lane, &memory);
            state.buffers.drain(..).for_each(|buffer| _ = session.free_user(buffer));
            state.room = 0..0;
        }
        outcome
    }
}

#[inline(never)]
fn check_all(transfers: &[Transfer], items: &[Item]) -> Result<()> {
    transfers
        .iter()
        .try_for_each(|t| check_host_range(t.host, t.size).map_err(|error| error.about(items[t.item as usize].name)))
}

/// A plugin does not say which copy of a batch failed.
#[cold]
fn name_if_alone(error: Error, transfers: &[Transfer], items: &[Item]) -> Error {
    match transfers {
        [only] => error.about(items[only.item as usize].name),
        _ => error,
    }
}
