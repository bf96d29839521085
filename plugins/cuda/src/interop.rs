//! The native handles that `interop` gives to CUDA libraries.

use crate::{context::Handle, device::Cuda, driver::call, queue_stream::QueueStream, stream::Stream};
use omptarget_gpu::{Driver, Stream as _};
use omptarget_sdk::{Interop, Result, ffi};
use std::{ffi::c_void, ptr};

/// From OpenMP's Additional Definitions.
const CUDA_RUNTIME: i32 = 1;
const CUDA_DRIVER: i32 = 2;
const NVIDIA: i32 = 11;

fn stream_of(interop: &ffi::__tgt_interop) -> Option<Stream> {
    (!interop.queue.is_null()).then_some(Stream(Handle(interop.queue.cast())))
}

impl Interop for Cuda {
    /// The two CUDA APIs have the same handles under other type names. The context stays current for the caller.
    fn create_interop(&self, preferred_runtime: i32, with_queue: bool) -> Result<ffi::__tgt_interop> {
        self.context.enter()?;
        let (runtime_id, runtime_name, device_type, queue_type) = match preferred_runtime {
            CUDA_DRIVER => (CUDA_DRIVER, c"cuda_driver", c"CUdevice", c"CUstream"),
            _ => (CUDA_RUNTIME, c"cuda", c"int", c"cudaStream_t"),
        };
        Ok(ffi::__tgt_interop {
            runtime_id,
            runtime_name: runtime_name.as_ptr(),
            vendor_id: NVIDIA,
            vendor_name: c"nvidia".as_ptr(),
            device: self.card.handle as usize as *mut c_void,
            device_type: device_type.as_ptr(),
            context: self.context.handle.0.cast(),
            context_type: c"CUcontext".as_ptr(),
            queue: if with_queue { Stream::new()?.raw().cast() } else { ptr::null_mut() },
            queue_type: queue_type.as_ptr(),
            ..Default::default()
        })
    }

    fn sync_interop(&self, interop: &ffi::__tgt_interop) -> Result<()> {
        self.context.enter()?;
        let Some(stream) = stream_of(interop) else { return Ok(()) };
        let foreign = QueueStream::new(stream, self.context.waiting);
        foreign.has_output.set(true);
        foreign.wait().and(foreign.end())
    }

    fn destroy_interop(&self, interop: &ffi::__tgt_interop) -> Result<()> {
        let Some(stream) = stream_of(interop) else { return Ok(()) };
        // SAFETY: the stream came from `create_interop`, and the driver lets its pending work finish.
        self.context.release(|| Ok(unsafe { call!(cuStreamDestroy_v2(stream.raw())) }?))
    }
}
