//! `omp_target_memcpy`, its rectangular form and `omp_target_memset`, between any two of the host and the devices.
//!
//! Each is checked when it is made and run later, so an asynchronous call can refuse bad arguments at once.

use super::{
    routines,
    run_ahead::{self, LARGEST_APPENDED},
    trace,
    workspace::Workspace,
};
use crate::{
    base::{Error, Name, Result},
    device::{
        Device,
        run_ahead::{Submission, Visibility},
        transfer::{Mover, check_host_range},
    },
    events::{self, Caller, Copying, Event},
    map::{Rows, Transfer},
};
use omptarget_ffi::{TGT_TO_DEVICE, TGT_TO_HOST};
use omptarget_listener::Wait;
use smallvec::SmallVec;
use std::ptr;

/// What a copy through the host holds at a time.
const CHUNK: usize = 4 << 20;
pub const MAX_DIMENSIONS: usize = 1 << 10;

/// An address on a device, or on the host.
#[derive(Clone, Copy)]
pub struct Place {
    pub device: Option<&'static Device>,
    pub address: usize,
}

/// One side of a rectangular copy, in elements.
pub struct Side<'a> {
    pub place: Place,
    pub offsets: &'a [usize],
    pub extents: &'a [usize],
}

type EachRow<'a> = &'a mut dyn FnMut(usize, usize) -> Result<()>;

#[derive(Debug, Clone, Copy)]
struct Dimension {
    count: usize,
    to_pitch: usize,
    from_pitch: usize,
}

pub struct Memcpy {
    to: Place,
    from: Place,
    width: usize,
    /// The innermost first.
    dimensions: SmallVec<[Dimension; 3]>,
}

/// Checks `size` bytes at `offset`, and returns the place of the first.
fn checked(place: Place, offset: usize, size: usize) -> Result<Place> {
    let end = place.address.checked_add(offset).and_then(|address| address.checked_add(size));
    let Some(address) = end.filter(|_| size <= isize::MAX as usize).map(|end| end - size) else {
        return Err(Error::bad_argument(format_args!("{size} bytes at offset {offset} lie past the end of memory")));
    };
    match place.device {
        _ if size == 0 => {}
        _ if place.address == 0 => return Err(Error::bad_argument("a pointer is null")),
        Some(device) => routines::check_device_range(device, place.address, offset, size)?,
        None => check_host_range(address, size)?,
    }
    Ok(Place { address, ..place })
}

impl Side<'_> {
    /// The first byte, and the pitch of each dimension, the innermost first.
    fn layout(&self, element: usize, volume: &[usize]) -> Result<(Place, SmallVec<[usize; 4]>)> {
        let (mut pitch, mut first, mut last, mut pitches) = (element, 0, 0, SmallVec::new());
        for (index, ((&count, &offset), &extent)) in volume.iter().zip(self.offsets).zip(self.extents).enumerate().rev()
        {
            let too_large = || Error::bad_argument("the array is larger than memory");
            let end = offset.checked_add(count).ok_or_else(too_large)?;
            // No address depends on the outermost extent, and programs often understate it.
            if index != 0 && end > extent {
                return Err(Error::bad_argument(format_args!(
                    "in dimension {index}, {count} elements at offset {offset} do not fit in {extent}"
                )));
            }
            pitches.push(pitch);
            let outer_pitch = pitch.checked_mul(extent.max(end)).ok_or_else(too_large)?;
            (first, last, pitch) = (first + offset * pitch, last + (end - 1) * pitch, outer_pitch);
        }
        Ok((checked(self.place, first, last - first + element)?, pitches))
    }
}

impl Memcpy {
    pub fn linear(to: Place, to_offset: usize, from: Place, from_offset: usize, size: usize) -> Result<Self> {
        let (to, from) = (checked(to, to_offset, size)?, checked(from, from_offset, size)?);
        Ok(Self { to, from, width: size, dimensions: SmallVec::new() })
    }

    pub fn rectangular(to: &Side<'_>, from: &Side<'_>, element: usize, volume: &[usize]) -> Result<Self> {
        if volume.contains(&0) {
            return Self::linear(to.place, 0, from.place, 0, 0);
        }
        let ((to, to_pitches), (from, from_pitches)) = (to.layout(element, volume)?, from.layout(element, volume)?);
        let mut copy = Self { to, from, width: element, dimensions: SmallVec::new() };
        for ((&count, to_pitch), from_pitch) in volume.iter().rev().zip(to_pitches).zip(from_pitches) {
            if copy.dimensions.is_empty() && to_pitch == copy.width && from_pitch == copy.width {
                copy.width *= count;
            } else if count > 1 {
                copy.dimensions.push(Dimension { count, to_pitch, from_pitch });
            }
        }
        Ok(copy)
    }

    pub fn run(&self, caller: Caller) -> Result<()> {
        if self.width == 0 {
            return Ok(());
        }
        Workspace::with(caller, |workspace| {
            let Some(device) = self.to.device.or(self.from.device) else {
                return self.each_row(0, &mut |to, from| {
                    // SAFETY: OpenMP requires both ranges to be valid, and they have passed `checked`.
                    unsafe { ptr::copy(from as *const u8, to as *mut u8, self.width) };
                    Ok(())
                });
            };
            let mut mover =
                Mover { device, state: &mut workspace.transfers, arena: workspace.arena, is_deferred: caller.nowait };
            if let Some(source) = self.from.device.filter(|&source| !ptr::eq(source, device)) {
                source.finish_backlog();
            }
            let work = |mover: &mut Mover<'_>| {
                if events::is_active() { self.run_observed(caller, mover) } else { self.queue(mover) }
            };
            submit(&mut mover, caller, |visibility, mover| self.wait_cause(visibility, mover), work)
        })
    }

    /// Why the copy must be waited for, even with run-ahead.
    fn wait_cause(&self, visibility: &mut Visibility, mover: &Mover<'_>) -> Option<Wait> {
        let (Place { address: to, .. }, Place { address: from, .. }) = (self.to, self.from);
        let seen = |visibility: &Visibility, address| run_ahead::wait_for_copy(visibility, mover, address);
        match (self.to.device, self.from.device) {
            (None, _) => Some(Wait::CopyBack),
            (Some(target), Some(source)) if !ptr::eq(target, source) => Some(Wait::OtherDevice),
            (Some(_), Some(_)) => seen(visibility, to).or_else(|| seen(visibility, from)),
            (Some(_), None) => seen(visibility, to).or_else(|| {
                let upload = Transfer { host: from, device: to, size: self.width, item: 0, reference: 0 };
                run_ahead::note_upload(visibility, mover, &upload);
                let bytes = self.dimensions.iter().fold(self.width, |bytes, dimension| bytes * dimension.count);
                (bytes > LARGEST_APPENDED).then_some(Wait::LargeUpload)
            }),
        }
    }

    /// Row by row, so that listeners see only contiguous copies.
    #[cold]
    fn run_observed(&self, caller: Caller, mover: &mut Mover<'_>) -> Result<()> {
        self.each_row(0, &mut |to, from| {
            let (to, from) = (Place { address: to, ..self.to }, Place { address: from, ..self.from });
            let row = Self { to, from, width: self.width, dimensions: SmallVec::new() };
            let [to, from] =
                [to, from].map(|it| events::Place { device: it.device.map(Device::number), address: it.address });
            let copy = Copying { to, from, size: self.width, rows: None, name: Name::default(), attaches: false };
            trace::copying(caller, &copy, || row.queue(mover).and(mover.wait()))
        })
    }

    fn queue(&self, mover: &mut Mover<'_>) -> Result<()> {
        if let (Some(target), Some(source)) = (self.to.device, self.from.device) {
            let mut buffer = Vec::new();
            return self.each_row(0, &mut |to, from| between(target, to, source, from, self.width, &mut buffer, mover));
        }
        let direction = if self.to.device.is_some() { TGT_TO_DEVICE } else { TGT_TO_HOST };
        let Some(&Dimension { count, to_pitch, from_pitch }) = self.dimensions.first() else {
            let (host, device) = if direction == TGT_TO_DEVICE { (self.from, self.to) } else { (self.to, self.from) };
            return mover.copy(direction, host.address, device.address, self.width);
        };
        let rows = |pitch| Rows { width: self.width, count, pitch };
        self.each_row(1, &mut |to, from| match direction {
            TGT_TO_DEVICE => mover.rows(direction, from, to, rows(from_pitch), to_pitch),
            _ => mover.rows(direction, to, from, rows(to_pitch), from_pitch),
        })
    }

    /// Calls `each` with the two addresses for every index of all but the `skipped` innermost dimensions.
    fn each_row(&self, skipped: usize, each: EachRow<'_>) -> Result<()> {
        fn walk(dimensions: &[Dimension], to: usize, from: usize, each: EachRow<'_>) -> Result<()> {
            let Some((outer, inner)) = dimensions.split_last() else { return each(to, from) };
            (0..outer.count)
                .try_for_each(|index| walk(inner, to + index * outer.to_pitch, from + index * outer.from_pitch, each))
        }
        walk(&self.dimensions[skipped..], self.to.address, self.from.address, each)
    }
}

/// Queues a routine's work, and waits for it unless run-ahead lets it return.
fn submit<'a>(
    mover: &mut Mover<'a>,
    caller: Caller,
    wait_cause: impl FnOnce(&mut Visibility, &Mover<'a>) -> Option<Wait>,
    work: impl FnOnce(&mut Mover<'a>) -> Result<()>,
) -> Result<()> {
    let (device, mut cause) = (mover.device, None);
    if !device.tracker().is_complete() {
        return work(mover).and(mover.wait());
    }
    let mut submission = Submission::new(&device.tracker().shared);
    submission.decide(|visibility| {
        cause = wait_cause(visibility, mover);
        cause.is_none() && !events::is_active()
    });
    submission.run(mover, work)?;
    events::emit(|| Event::Waited { device: device.number(), caller, cause, variable: Name::default() });
    Ok(())
}

/// Directly if the plugin can, else through `buffer` on the host.
fn between(
    target: &'static Device,
    to: usize,
    source: &'static Device,
    from: usize,
    size: usize,
    buffer: &mut Vec<u8>,
    mover: &mut Mover<'_>,
) -> Result<()> {
    let overlaps = ptr::eq(target, source) && to.abs_diff(from) < size;
    let may_queue = !overlaps && mover.outlasts_call();
    // SAFETY: OpenMP requires both ranges to be valid, and device memory is not freed under the backlog.
    if may_queue && unsafe { target.driver().copy_within(to, from, size, &mut mover.state.queue)? } {
        return Ok(());
    }
    // The queue may hold the backlog.
    mover.wait()?;
    // SAFETY: OpenMP requires both ranges to be valid, and the call waits.
    if !overlaps && unsafe { source.driver().exchange(target.driver(), to, from, size) } {
        return Ok(());
    }
    buffer.resize(size.min(CHUNK), 0);
    let (host, chunks) = (buffer.as_mut_ptr() as usize, size.div_ceil(CHUNK));
    for offset in (0..chunks).map(|index| CHUNK * if overlaps && to > from { chunks - 1 - index } else { index }) {
        for (device, direction, address) in [(source, TGT_TO_HOST, from), (target, TGT_TO_DEVICE, to)] {
            let mut mover = Mover { device, state: mover.state, ..*mover };
            mover.copy(direction, host, address + offset, CHUNK.min(size - offset)).and(mover.wait())?;
        }
    }
    Ok(())
}

pub struct Memset {
    to: Place,
    byte: u8,
    size: usize,
}

impl Memset {
    pub fn new(to: Place, byte: u8, size: usize) -> Result<Self> {
        Ok(Self { to: checked(to, 0, size)?, byte, size })
    }

    pub fn run(&self, caller: Caller) -> Result<()> {
        let Self { to: Place { device, address }, byte, size } = *self;
        if size == 0 {
            return Ok(());
        }
        Workspace::with(caller, |workspace| {
            let Some(device) = device else {
                // SAFETY: OpenMP requires the range to be valid, and it has passed `checked`.
                unsafe { ptr::write_bytes(address as *mut u8, byte, size) };
                return Ok(());
            };
            let fill = |mover: &mut Mover<'_>| {
                // SAFETY: OpenMP requires the range to be valid, and device memory is not freed under queued work.
                if unsafe { device.driver().fill(address, byte, size, &mut mover.state.queue)? } {
                    return Ok(());
                }
                let chunk = vec![byte; size.min(CHUNK)];
                (0..size).step_by(CHUNK).try_for_each(|offset| {
                    mover
                        .copy(TGT_TO_DEVICE, chunk.as_ptr() as usize, address + offset, CHUNK.min(size - offset))
                        .and(mover.wait())
                })
            };
            let mover = &mut Mover {
                device,
                state: &mut workspace.transfers,
                arena: workspace.arena,
                is_deferred: caller.nowait,
            };
            submit(mover, caller, |visibility, mover| run_ahead::wait_for_copy(visibility, mover, address), fill)?;
            events::emit(|| Event::Filled { device: device.number(), caller, address, size });
            Ok(())
        })
    }
}
