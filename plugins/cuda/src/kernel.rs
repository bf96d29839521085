//! Kernels and their launches.

use crate::{
    context::Handle,
    device::{Cuda, Pending},
    driver::{call, query},
    stream::Stream,
    turns::Turns,
};
use cuda_driver_sys::CUfunction_attribute::{self, *};
use omptarget_gpu::{Driver, Geometry};
use omptarget_sdk::{Error, Launch, Result, ffi};
use once_cell::sync::OnceCell;
use std::{
    ffi::{CStr, c_void},
    ptr,
    sync::Arc,
};

/// The shared memory, static and dynamic together, that a kernel may have without asking.
const PLAIN_SHARED_BYTES: u32 = 48 << 10;

pub struct Kernel {
    module: Handle<ffi::CUmod_st>,
    description: omptarget_gpu::Kernel,
    /// Found at the first launch, because that makes the driver load the kernel's code.
    function: OnceCell<Function>,
    turns: Option<Arc<Turns>>,
    pub(crate) calls_host: bool,
}

impl Kernel {
    pub(crate) fn new(
        module: Handle<ffi::CUmod_st>,
        description: omptarget_gpu::Kernel,
        turns: Option<Arc<Turns>>,
        calls_host: bool,
    ) -> Self {
        Self { module, description, function: OnceCell::new(), turns, calls_host }
    }

    /// # Safety
    /// The arguments are those that the kernel expects.
    #[inline]
    pub(crate) unsafe fn launch(&self, device: &Cuda, mut launch: Launch<'_>, queue: &mut Pending) -> Result<()> {
        let function = self.function.get_or_try_init(|| Function::find(device, self.module, &self.description.name))?;
        let mut geometry = device.gpu.geometry(&self.description, function.max_threads, &launch)?;
        let room = function.shared_room(device, geometry.shared_bytes)?;
        geometry.shared_bytes = self.description.fit_shared_memory(geometry.shared_bytes, Some(room), &launch)?;
        let own = device.queues.stream_for_launch(&self.description, &geometry, &mut launch, queue)?;
        own.has_output.set(own.has_output.get() | self.calls_host);
        let stream = own.stream;
        let packed = launch.flags & ffi::TGT_LAUNCH_PACKED != 0;
        let size = if packed { function.without_padding(launch.packed_bytes)? } else { size_of_val(launch.arguments) };
        // SAFETY: the contract above makes these the kernel's arguments, and `size` is at most their length.
        let mut enqueue = || unsafe { function.launch(stream, &geometry, launch.arguments, size) };
        match &self.turns {
            None => enqueue(),
            Some(turns) => turns.take(stream, enqueue),
        }
    }
}

pub(crate) struct Function {
    handle: Handle<ffi::CUfunc_st>,
    /// Registers and launch bounds may keep this below the device's limit.
    max_threads: u32,
    static_shared_bytes: u32,
    /// Set once the driver has been asked for all the dynamic shared memory that there is.
    raised_shared_bytes: OnceCell<u32>,
    /// Where the last parameter ends, if the driver tells. Only packed launches ask.
    parameter_bytes: OnceCell<Option<usize>>,
}

impl Function {
    pub(crate) fn find(device: &Cuda, module: Handle<ffi::CUmod_st>, name: &CStr) -> Result<Self> {
        device.context.enter()?;
        // SAFETY: the module is loaded, and the name is a C string.
        let handle = unsafe { query!(cuModuleGetFunction(_, module.0, name.as_ptr())) }?;
        let attribute = |attribute: CUfunction_attribute| {
            // SAFETY: the call takes only its result and the live handle.
            unsafe { query!(cuFuncGetAttribute(_, attribute as u32, handle)) }.map(|value: i32| value as u32)
        };
        Ok(Self {
            handle: Handle(handle),
            max_threads: attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            static_shared_bytes: attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES).unwrap_or(0),
            raised_shared_bytes: OnceCell::new(),
            parameter_bytes: OnceCell::new(),
        })
    }

    /// The dynamic shared memory that a team may have. If `wanted` needs it, the limit is raised, once and to the full,
    /// so that threads which launch with different sizes cannot race.
    #[inline]
    fn shared_room(&self, device: &Cuda, wanted: u32) -> Result<u32> {
        let plain = PLAIN_SHARED_BYTES.saturating_sub(self.static_shared_bytes);
        if wanted <= plain {
            return Ok(plain);
        }
        let raise = || -> Result<u32> {
            device.context.enter()?;
            let most = device.card.shared_bytes()?.saturating_sub(self.static_shared_bytes).max(plain);
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32;
            // SAFETY: the handle is live.
            unsafe { call!(cuFuncSetAttribute(self.handle.0, attribute, most as i32)) }?;
            Ok(most)
        };
        self.raised_shared_bytes.get_or_try_init(raise).copied()
    }

    /// Clang packs arguments as a structure, with padding at its end. The driver refuses more than the kernel takes.
    fn without_padding(&self, packed_bytes: usize) -> Result<usize> {
        let end_of = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the handle is live, and the rest are places for the results.
            let asked = unsafe { call!(cuFuncGetParamInfo(self.handle.0, index, &mut offset, &mut size)) };
            asked.ok().map(|()| offset + size)
        };
        match *self.parameter_bytes.get_or_init(|| (0..).map_while(end_of).last()) {
            Some(taken) if taken > packed_bytes => Err(Error::new(format_args!(
                "the kernel takes {taken} bytes of arguments, and the program passes {packed_bytes}"
            ))),
            taken => Ok(taken.unwrap_or(packed_bytes)),
        }
    }

    /// # Safety
    /// The first `size` bytes of `arguments` are the kernel's parameters.
    #[inline]
    pub(crate) unsafe fn launch(
        &self,
        stream: Stream,
        geometry: &Geometry,
        arguments: &mut [u64],
        mut size: usize,
    ) -> Result<()> {
        let Geometry { teams: [grid_x, grid_y, grid_z], threads: [x, y, z], shared_bytes } = *geometry;
        let has_arguments = size > 0;
        // As one buffer, the driver never reads more arguments than there are.
        let mut buffer: [*mut c_void; 5] = [
            ffi::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as _,
            arguments.as_mut_ptr().cast(),
            ffi::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as _,
            (&raw mut size).cast(),
            ptr::null_mut(),
        ];
        let extra = if has_arguments { buffer.as_mut_ptr() } else { ptr::null_mut() };
        let (function, stream) = (self.handle.0, stream.raw());
        // SAFETY: the contract above makes `size` bytes of arguments readable, and the driver copies them at once.
        Ok(unsafe {
            call!(cuLaunchKernel(
                function,
                grid_x,
                grid_y,
                grid_z,
                x,
                y,
                z,
                shared_bytes,
                stream,
                ptr::null_mut(),
                extra
            ))
        }?)
    }
}
