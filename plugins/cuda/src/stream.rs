//! Streams, and the copies on them. Their context must be current.

use crate::{
    context::Handle,
    driver::{call, query},
    event::Event,
    status::Failure,
};
use cuda_driver_sys::{CUmemorytype, CUstream_flags};
use omptarget_sdk::{Direction, Result, Strided, ffi};
use std::ffi::c_void;

type Outcome = std::result::Result<(), Failure>;

#[derive(Debug, Clone, Copy)]
pub struct Stream(pub(crate) Handle<ffi::CUstream_st>);

impl Stream {
    /// It does not wait for the null stream, which the program's own CUDA code may use.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: the call takes only its result.
        Ok(Self(Handle(unsafe { query!(cuStreamCreate(_, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?)))
    }

    #[inline]
    pub(crate) fn raw(self) -> ffi::CUstream {
        self.0.0
    }

    #[inline]
    pub(crate) fn query(self) -> Outcome {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamQuery(self.raw())) }
    }

    pub(crate) fn mark(self, event: Event) -> Result<()> {
        // SAFETY: both handles are live.
        Ok(unsafe { call!(cuEventRecord(event.0.0, self.raw())) }?)
    }

    /// Holds this stream's later work back, without blocking the host.
    pub(crate) fn follow(self, event: Event) -> Result<()> {
        // SAFETY: both handles are live.
        Ok(unsafe { call!(cuStreamWaitEvent(self.raw(), event.0.0, 0)) }?)
    }

    /// Enqueues all the copies with one call, if the driver can. Else it returns false, and may have done some.
    ///
    /// # Safety
    /// Both sides of each copy stay valid until the stream has passed them.
    pub(crate) unsafe fn copy_all(self, copies: &[ffi::__tgt_copy]) -> Result<bool> {
        let mut to: Vec<_> = copies.iter().map(|copy| copy.to as ffi::CUdeviceptr).collect();
        let mut from: Vec<_> = copies.iter().map(|copy| copy.from as ffi::CUdeviceptr).collect();
        let mut sizes: Vec<_> = copies.iter().map(|copy| copy.size as usize).collect();
        let (to, from, sizes) = (to.as_mut_ptr(), from.as_mut_ptr(), sizes.as_mut_ptr());
        let mut in_order =
            ffi::CUmemcpyAttributes { srcAccessOrder: ffi::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, ..Default::default() };
        // SAFETY: the arrays have an element for each copy, and the contract above keeps its ranges valid.
        match unsafe {
            call!(cuMemcpyBatchAsync_v2(to, from, sizes, copies.len(), &mut in_order, &mut 0, 1, self.raw()))
        } {
            Err(failure) if failure.is_refusal() => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// # Safety
    /// As for `copy`, of one row.
    #[inline(always)]
    unsafe fn copy_row(self, direction: Direction, row: &Strided) -> Outcome {
        let (&Strided { to, from, width: size, .. }, stream) = (row, self.raw());
        // SAFETY: both sides of the row stay valid until the stream passes it, by the contract of `copy`.
        unsafe {
            match direction {
                Direction::ToDevice => call!(cuMemcpyHtoDAsync_v2(to as u64, from as *const c_void, size, stream)),
                Direction::ToHost => call!(cuMemcpyDtoHAsync_v2(to as *mut c_void, from as u64, size, stream)),
                Direction::WithinDevice => call!(cuMemcpyDtoDAsync_v2(to as u64, from as u64, size, stream)),
            }
        }
    }

    /// # Safety
    /// As for `copy`.
    #[inline(never)]
    unsafe fn copy_rows(self, direction: Direction, copy: &Strided) -> Outcome {
        let mut plan = ffi::CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE as u32,
            srcDevice: copy.from as u64,
            srcPitch: copy.from_pitch,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE as u32,
            dstDevice: copy.to as u64,
            dstPitch: copy.to_pitch,
            WidthInBytes: copy.width,
            Height: copy.rows,
            ..Default::default()
        };
        let host = CUmemorytype::CU_MEMORYTYPE_HOST as u32;
        match direction {
            Direction::ToDevice => (plan.srcMemoryType, plan.srcHost) = (host, copy.from as *const c_void),
            Direction::ToHost => (plan.dstMemoryType, plan.dstHost) = (host, copy.to as *mut c_void),
            Direction::WithinDevice => {}
        }
        // SAFETY: the plan names only the copy's rows, which the contract of `copy` keeps valid.
        unsafe {
            match call!(cuMemcpy2DAsync_v2(&plan, self.raw())) {
                // The driver refuses pitches of 2 GiB and more, and within a device any that it did not choose itself.
                Err(failure) if failure.is_refusal() => {
                    copy.each_row().try_for_each(|row| self.copy_row(direction, &row))
                }
                outcome => outcome,
            }
        }
    }

    /// # Safety
    /// Both sides stay valid until the stream has passed the copy.
    #[inline(always)]
    pub(crate) unsafe fn copy(self, direction: Direction, copy: &Strided) -> Result<()> {
        // SAFETY: the contract above is theirs too.
        Ok(unsafe {
            match copy.rows {
                1 => self.copy_row(direction, copy),
                _ => self.copy_rows(direction, copy),
            }
        }?)
    }
}
