//! One CPU device. Every call finishes its work at once, so no queue is ever set.

use crate::{Kernel, MAX_DEVICES, Module, bindings, copy, memory, threads};
use omptarget_sdk::{
    Device, Direction, Entry, Error, Identity, Image, Interop, Launch, MemoryKind, Queue, Result, Strided, ffi,
    info_flags,
    support::{info, page},
};
use std::{convert::Infallible, ffi::CStr, ptr};

/// OpenMP's Additional Definitions have this name, with the number 0, for a vendor that they do not list.
pub(crate) const VENDOR: &CStr = c"unknown";

pub struct Cpu {
    index: usize,
    number: i32,
}

impl Cpu {
    /// `index` tells the plugin's devices apart, and is below [`MAX_DEVICES`].
    pub fn open(index: usize, identity: Identity) -> Result<Self> {
        if index >= MAX_DEVICES {
            return Err(Error::new(format_args!("there can be at most {MAX_DEVICES} CPU devices")));
        }
        bindings::set_device_number(index, identity.number);
        Ok(Self { index, number: identity.number })
    }
}

impl Device for Cpu {
    type Module = Module;
    type Kernel = Kernel;
    type Queue = Infallible;

    fn load(&self, image: &Image<'_>) -> Result<Module> {
        Module::load(self.index, self.number, image)
    }

    fn variable(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<usize>> {
        module.variable(entry)
    }

    fn kernel(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<Kernel>> {
        module.check_convention(entry.name)?;
        Ok(module.kernel(entry.name))
    }

    fn unload(&self, module: Module) -> Result<()> {
        drop(module);
        Ok(())
    }

    fn allocate(&self, size: usize, host: usize, _kind: MemoryKind) -> Result<usize> {
        memory::allocate(size, host)
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Device::free` requires an unused block from `allocate`.
        unsafe { memory::free(block) }
    }

    #[inline]
    unsafe fn copy(&self, _: Direction, to: usize, from: usize, size: usize, _: &mut Queue<Self>) -> Result<()> {
        // SAFETY: the trait requires both ranges to be valid for `size` bytes, and all lie in this process.
        unsafe { copy::contiguous(to, from, size) };
        Ok(())
    }

    #[inline]
    unsafe fn copy_strided(&self, _: Direction, copy: &Strided, _: &mut Queue<Self>) -> Result<()> {
        // SAFETY: `Device::copy_strided` requires every row to be valid on both sides.
        unsafe { copy::strided(copy) }
    }

    unsafe fn fill(&self, to: usize, byte: u8, size: usize, _: &mut Queue<Self>) -> Result<()> {
        // SAFETY: `Device::fill` requires `size` writable bytes at `to`.
        unsafe { ptr::write_bytes(to as *mut u8, byte, size) };
        Ok(())
    }

    fn reaches(&self, _peer: &Self) -> bool {
        true
    }

    unsafe fn copy_to_peer(&self, _: &Self, to: usize, from: usize, size: usize, _: &mut Queue<Self>) -> Result<()> {
        // SAFETY: the trait requires both ranges to be valid for `size` bytes, and all lie in this process.
        unsafe { copy::contiguous(to, from, size) };
        Ok(())
    }

    // Inlining this and `Kernel::launch` saves 39 instructions a launch.
    #[inline(always)]
    unsafe fn launch(&self, kernel: &Kernel, launch: Launch<'_>, _: &mut Queue<Self>) -> Result<()> {
        if info_flags() & info::LAUNCH != 0 {
            kernel.print_launch(self.number, launch.teams, launch.threads);
        }
        // SAFETY: `Device::launch` requires a loaded kernel and the arguments that it takes.
        unsafe { kernel.launch(launch) }
    }

    fn is_accessible(&self, _address: usize, _size: usize) -> bool {
        true
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![("Processors", threads::processors().to_string()), ("Page size", page::size().to_string())]
    }
}

/// A CPU has no foreign runtime, so the object has names but no handles.
impl Interop for Cpu {
    fn create_interop(&self, _preferred_runtime: i32, _with_queue: bool) -> Result<ffi::__tgt_interop> {
        Ok(ffi::__tgt_interop { runtime_name: c"none".as_ptr(), vendor_name: VENDOR.as_ptr(), ..Default::default() })
    }

    fn sync_interop(&self, _interop: &ffi::__tgt_interop) -> Result<()> {
        Ok(())
    }

    fn destroy_interop(&self, _interop: &ffi::__tgt_interop) -> Result<()> {
        Ok(())
    }
}
