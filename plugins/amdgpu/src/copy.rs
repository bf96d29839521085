//! A stream's copies and fills.

use crate::{agent::Agent, hsa::*, memory::Place, stream::Commands};
use omptarget_gpu::copy_on_host;
use omptarget_sdk::{Direction, Error, MemoryKind, Result, Strided};
use std::ffi::c_void;

const BOUNCE_BYTES: usize = 256 << 10;
/// The alignment that ROCr needs for a fill, and for the base and pitch of a rectangle.
const WORD: usize = size_of::<u32>();

/// The copy in pieces that fit the bounce buffer, each with the pitch that it has there.
fn pieces(copy: Strided) -> impl Iterator<Item = (Strided, usize)> {
    let pitch = copy.width.min(BOUNCE_BYTES).next_multiple_of(WORD);
    copy.row_groups(BOUNCE_BYTES / pitch).flat_map(move |rows| {
        (0..rows.width).step_by(BOUNCE_BYTES).map(move |at| {
            (
                Strided { to: rows.to + at, from: rows.from + at, width: BOUNCE_BYTES.min(rows.width - at), ..rows },
                pitch,
            )
        })
    })
}

impl Commands {
    /// `None` for pageable memory. It can be the GPU's side of a copy only if kernels reach it.
    #[inline]
    fn place(&self, address: usize, size: usize, is_gpu_side: bool) -> Result<Option<Place>> {
        match self.context.memory.place(address, size) {
            None if is_gpu_side && !self.context.agent.sees_host => Err(Error::new(format_args!(
                "the {size} bytes at {address:#x} do not lie in one block of the GPU's memory"
            ))),
            place => Ok(place),
        }
    }

    /// # Safety
    /// Both sides are valid until the stream has passed the copy, which is not empty.
    #[inline]
    pub(crate) unsafe fn copy(&mut self, direction: Direction, copy: &Strided) -> Result<()> {
        let span = |pitch| (copy.rows - 1) * pitch + copy.width;
        let to = self.place(copy.to, span(copy.to_pitch), direction != Direction::ToHost)?;
        let from = self.place(copy.from, span(copy.from_pitch), direction != Direction::ToDevice)?;
        let for_gpu = |place: Option<Place>, address| place.map_or(address, |place| place.address);
        let copy = Strided { to: for_gpu(to, copy.to), from: for_gpu(from, copy.from), ..*copy };
        // SAFETY: the contract above keeps the sides valid. The GPU gets those with a place, and the host the others.
        unsafe {
            match (to, from) {
                (Some(to), Some(from)) => self.transfer(&copy, to.owner, from.owner),
                (Some(to), None) => self.upload_pageable(copy, to.owner),
                (None, Some(from)) => self.download_pageable(copy, from.owner),
                (None, None) => self.wait().map(|()| copy_on_host(&copy)),
            }
        }
    }

    fn bounce_buffer(&mut self) -> Result<usize> {
        let made =
            self.bounce_buffer.map_or_else(|| self.context.memory.allocate(BOUNCE_BYTES, MemoryKind::Host), Ok)?;
        Ok(*self.bounce_buffer.insert(made))
    }

    /// # Safety
    /// The host reaches the source, and the GPU the destination.
    #[cold]
    unsafe fn upload_pageable(&mut self, copy: Strided, owner: hsa_agent_t) -> Result<()> {
        let buffer = self.bounce_buffer()?;
        pieces(copy).try_for_each(|(piece, pitch)| {
            // Earlier work may write the source, or read the buffer.
            self.wait()?;
            // SAFETY: the piece fits the buffer, which both reach, and the contract above covers the other sides.
            unsafe {
                copy_on_host(&Strided { to: buffer, to_pitch: pitch, ..piece });
                self.transfer(&Strided { from: buffer, from_pitch: pitch, ..piece }, owner, self.context.agent.cpu)
            }
        })
    }

    /// # Safety
    /// The GPU reaches the source, and the host the destination.
    #[cold]
    unsafe fn download_pageable(&mut self, copy: Strided, owner: hsa_agent_t) -> Result<()> {
        let buffer = self.bounce_buffer()?;
        // SAFETY: the piece fits the buffer, which both reach, and the contract above covers the other sides.
        pieces(copy).try_for_each(|(piece, pitch)| unsafe {
            self.transfer(&Strided { to: buffer, to_pitch: pitch, ..piece }, self.context.agent.cpu, owner)?;
            self.wait().map(|()| copy_on_host(&Strided { from: buffer, from_pitch: pitch, ..piece }))
        })
    }

    /// Gives the copy to the GPU. The agents own its two sides.
    ///
    /// # Safety
    /// Each GPU among them reaches both sides until the stream has passed the copy, which is not empty.
    #[inline]
    pub(crate) unsafe fn transfer(&mut self, copy: &Strided, to: hsa_agent_t, from: hsa_agent_t) -> Result<()> {
        let &Agent { handle: gpu, cpu, .. } = self.context.agent;
        let (direction, to, from) = match (to.handle == cpu.handle, from.handle == cpu.handle) {
            (false, true) => (hsaHostToDevice, to, from),
            (true, false) => (hsaDeviceToHost, to, from),
            (false, false) => (hsaDeviceToDevice, to, from),
            // Given only CPUs, ROCr would start a thread for the copy.
            (true, true) => (hsaDeviceToDevice, gpu, gpu),
        };
        // SAFETY: the contract above covers the sides, and `enqueue` gives live signals.
        unsafe {
            if copy.rows > 1 && self.try_rectangle(copy, direction)? {
                return Ok(());
            }
            copy.each_row().try_for_each(|row| {
                Ok(self.enqueue(|count, after, done| {
                    call!(hsa_amd_memory_async_copy(
                        row.to as _,
                        to,
                        row.from as _,
                        from,
                        row.width,
                        count,
                        after,
                        done
                    ))
                })??)
            })
        }
    }

    /// Enqueues all rows as one command if ROCr can. It refuses odd or huge pitches, and GPUs without copy engines.
    ///
    /// # Safety
    /// As for `transfer`.
    unsafe fn try_rectangle(&mut self, copy: &Strided, direction: u32) -> Result<bool> {
        let side = |start: usize, pitch: usize| {
            let base = hsa_pitched_ptr_t { base: (start - start % WORD) as *mut c_void, pitch, slice: 0 };
            let fits = pitch.is_multiple_of(WORD) && start % WORD + copy.width <= pitch;
            fits.then_some((base, hsa_dim3_t { x: (start % WORD) as u32, y: 0, z: 0 }))
        };
        let (Some((to, to_offset)), Some((from, from_offset)), Ok(x), Ok(y)) = (
            side(copy.to, copy.to_pitch),
            side(copy.from, copy.from_pitch),
            // ROCr adds to these in 32 bits.
            i32::try_from(copy.width),
            i32::try_from(copy.rows),
        ) else {
            return Ok(false);
        };
        let (range, gpu) = (hsa_dim3_t { x: x as u32, y: y as u32, z: 1 }, self.context.agent.handle);
        // SAFETY: the rectangle is the copy's own bytes, and `enqueue` gives live signals.
        let submit = |count, after, done| unsafe {
            call!(hsa_amd_memory_async_copy_rect(
                &to,
                &to_offset,
                &from,
                &from_offset,
                &range,
                gpu,
                direction,
                count,
                after,
                done
            ))
        };
        Ok(self.enqueue(submit)?.is_ok())
    }

    /// ROCr's fill takes whole words and waits for them, so the ends go as copies.
    ///
    /// # Safety
    /// The range is valid until the stream has passed the fill.
    pub(crate) unsafe fn fill(&mut self, to: usize, byte: u8, size: usize) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let place = self.place(to, size, true)?;
        self.wait()?;
        let Some(Place { owner, .. }) = place.filter(|place| place.owner.handle != self.context.agent.cpu.handle)
        else {
            // SAFETY: the range is the host's, and earlier work on it is done.
            unsafe { libc::memset(to as *mut c_void, byte.into(), size) };
            return Ok(());
        };
        let head = size.min(to.next_multiple_of(WORD) - to);
        let (words, tail, pattern) = ((size - head) / WORD, (size - head) % WORD, [byte; WORD]);
        // SAFETY: the three parts make up the range, which the GPU reaches. An upload has read the pattern on return.
        unsafe {
            if words > 0 {
                call!(hsa_amd_memory_fill((to + head) as *mut c_void, u32::from_ne_bytes(pattern), words))?;
            }
            let mut ends = [(to, head), (to + size - tail, tail)].into_iter().filter(|&(_, size)| size > 0);
            ends.try_for_each(|(to, size)| {
                self.upload_pageable(Strided::contiguous(to, pattern.as_ptr() as usize, size), owner)
            })
        }
    }
}
