//! The plugin. A program that requires unified shared memory gets ordinary CPU devices from it.

use crate::isolated::{self, Isolated};
use omptarget_cpu::{Cpu, Cpus};
use omptarget_sdk::{
    Device, Direction, Entry, Identity, Image, Interop, Launch, MemoryKind, Plugin, Properties, Queue, Result, Strided,
    ffi,
};
use std::convert::Infallible;

pub struct Strict(Cpus);

impl Plugin for Strict {
    type Device = StrictDevice;

    fn accepts(image: &Image<'_>) -> bool {
        Cpus::accepts(image)
    }

    fn discover() -> Result<Self> {
        Cpus::discover().map(Self)
    }

    fn device_count(&self) -> usize {
        self.0.device_count()
    }

    fn properties(&self, index: usize) -> Result<Properties> {
        let cpu = self.0.properties(index)?;
        let flags = ffi::TGT_DEVICE_CPU | ffi::TGT_DEVICE_EXACT_BLOCKS;
        Ok(Properties { flags, name: format!("strict {}", cpu.name), ..cpu })
    }

    fn open(&'static self, index: usize, identity: Identity) -> Result<StrictDevice> {
        let is_unified = identity.requires & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0;
        let isolated = if is_unified { None } else { Some(Isolated::open(index, identity)?) };
        Ok(StrictDevice { cpu: Cpu::open(index, identity)?, isolated })
    }
}

pub struct StrictDevice {
    /// It does the work if `isolated` is `None`.
    cpu: Cpu,
    isolated: Option<Isolated>,
}

pub enum Module {
    Isolated(isolated::Module),
    InProcess(Box<omptarget_cpu::Module>),
}

pub enum Kernel {
    Isolated(isolated::Kernel),
    InProcess(omptarget_cpu::Kernel),
}

impl Device for StrictDevice {
    type Module = Module;
    type Kernel = Kernel;
    type Queue = Infallible;

    fn load(&self, image: &Image<'_>) -> Result<Module> {
        match &self.isolated {
            Some(isolated) => isolated.load(image).map(Module::Isolated),
            None => self.cpu.load(image).map(|module| Module::InProcess(module.into())),
        }
    }

    fn variable(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<usize>> {
        match module {
            Module::Isolated(module) => Ok(module.symbol(entry)),
            Module::InProcess(module) => self.cpu.variable(module, entry),
        }
    }

    fn kernel(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<Kernel>> {
        Ok(match module {
            Module::Isolated(module) => module.kernel(entry).map(Kernel::Isolated),
            Module::InProcess(module) => self.cpu.kernel(module, entry)?.map(Kernel::InProcess),
        })
    }

    fn unload(&self, module: Module) -> Result<()> {
        match module {
            Module::Isolated(module) => module.unload(),
            Module::InProcess(module) => self.cpu.unload(*module),
        }
    }

    fn allocate(&self, size: usize, host: usize, kind: MemoryKind) -> Result<usize> {
        match &self.isolated {
            Some(isolated) => isolated.allocate(size, host, kind),
            None => self.cpu.allocate(size, host, kind),
        }
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Device::free` requires an unused block from `allocate`, which chose the same branch.
        unsafe {
            match &self.isolated {
                Some(isolated) => isolated.free(block),
                None => self.cpu.free(block),
            }
        }
    }

    unsafe fn copy(
        &self,
        direction: Direction,
        to: usize,
        from: usize,
        size: usize,
        _: &mut Queue<Self>,
    ) -> Result<()> {
        // SAFETY: `Device::copy` requires both ranges to be valid for `size` bytes.
        unsafe {
            match &self.isolated {
                Some(isolated) => isolated.copy(direction, to, from, size),
                None => self.cpu.copy(direction, to, from, size, &mut None),
            }
        }
    }

    unsafe fn copy_strided(&self, direction: Direction, copy: &Strided, queue: &mut Queue<Self>) -> Result<()> {
        // SAFETY: `Device::copy_strided` requires every row to be valid on both sides.
        unsafe {
            match &self.isolated {
                Some(isolated) if direction == Direction::ToHost => isolated.download_rows(copy),
                _ => copy.each_row().try_for_each(|row| self.copy(direction, row.to, row.from, row.width, queue)),
            }
        }
    }

    unsafe fn launch(&self, kernel: &Kernel, launch: Launch<'_>, _: &mut Queue<Self>) -> Result<()> {
        match kernel {
            Kernel::Isolated(kernel) => kernel.launch(launch),
            // SAFETY: `Device::launch` requires a loaded kernel and the arguments that it takes.
            Kernel::InProcess(kernel) => unsafe { self.cpu.launch(kernel, launch, &mut None) },
        }
    }

    fn is_accessible(&self, address: usize, size: usize) -> bool {
        self.isolated.as_ref().is_none_or(|isolated| isolated.is_accessible(address, size))
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        self.cpu.details()
    }
}

impl Interop for StrictDevice {
    fn create_interop(&self, preferred_runtime: i32, with_queue: bool) -> Result<ffi::__tgt_interop> {
        self.cpu.create_interop(preferred_runtime, with_queue)
    }

    fn sync_interop(&self, interop: &ffi::__tgt_interop) -> Result<()> {
        self.cpu.sync_interop(interop)
    }

    fn destroy_interop(&self, interop: &ffi::__tgt_interop) -> Result<()> {
        self.cpu.destroy_interop(interop)
    }
}
