//! A device that does nothing until its queue is synchronised.

use crate::{
    Mock, broken_contract,
    calls::{self, enter},
    foreign,
    memory::Memory,
    queue::{Pending, defer},
};
use omptarget_cpu::Cpu;
use omptarget_sdk::{
    Device, Direction, Entry, Identity, Image, Interop, Launch, MemoryKind, Queue, Result, Strided, ffi,
};
use std::{
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicI64, Ordering},
    },
};

pub static LIVE_OBJECTS: AtomicI64 = AtomicI64::new(0);

pub fn count_objects(change: i64) {
    LIVE_OBJECTS.fetch_add(change, Ordering::Relaxed);
}

pub struct MockDevice {
    plugin: &'static Mock,
    memory: &'static Memory,
    cpu: Cpu,
}

pub struct Module {
    image: omptarget_cpu::Module,
    variables: Mutex<Vec<usize>>,
    calls_host: bool,
}

pub struct Kernel {
    code: omptarget_cpu::Kernel,
    calls_host: bool,
}

/// Whether the image names a function that a GPU's kernel would ask the host for.
fn calls_host(image: &Image<'_>) -> bool {
    let names: [&[u8]; 6] = [b"printf\0", b"\0puts\0", b"\0exit\0", b"\0abort\0", b"_FortranAio", b"_FortranAStop"];
    names.iter().any(|name| image.bytes.windows(name.len()).any(|bytes| bytes == *name))
}

/// An address, and the memory that must hold it; `None` for the host's.
type Place = (usize, Option<&'static Memory>);

/// # Safety
/// A host range must be valid until the queue is synchronised.
unsafe fn defer_copy(queue: &mut Queue<MockDevice>, to: Place, from: Place, size: usize) {
    defer(queue, move || {
        for (address, memory) in [to, from] {
            memory.inspect(|memory| memory.check(address, size));
        }
        // SAFETY: device ranges have just been checked, and the contract above keeps the host's valid.
        unsafe { ptr::copy(from.0 as *const u8, to.0 as *mut u8, size) };
        Ok(())
    });
}

impl MockDevice {
    pub fn new(plugin: &'static Mock, index: usize, identity: Identity) -> Result<Self> {
        let memory = Box::leak(Box::new(Memory::new(plugin.memory_bytes as usize)));
        Ok(Self { plugin, memory, cpu: Cpu::open(index, identity)? })
    }

    /// # Safety
    /// As for `defer_copy`.
    unsafe fn transfer(&self, direction: Direction, to: usize, from: usize, size: usize, queue: &mut Queue<Self>) {
        let host = if direction == Direction::ToHost { to } else { from };
        if direction != Direction::WithinDevice && !self.is_pinned(host, size) {
            calls::note_pageable();
        }
        let side = |is_host: bool| (!is_host).then_some(self.memory);
        let (to, from) = ((to, side(direction == Direction::ToHost)), (from, side(direction == Direction::ToDevice)));
        // SAFETY: the contract above keeps a host range valid until the queue is synchronised.
        unsafe { defer_copy(queue, to, from, size) }
    }
}

impl Device for MockDevice {
    type Module = Module;
    type Kernel = Kernel;
    type Queue = Pending;

    fn load(&self, image: &Image<'_>) -> Result<Module> {
        enter("load")?;
        let (calls_host, image) = (calls_host(image), self.cpu.load(image)?);
        count_objects(1);
        Ok(Module { image, variables: Mutex::default(), calls_host })
    }

    fn variable(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<usize>> {
        enter("variable")?;
        Ok(self.cpu.variable(&module.image, entry)?.inspect(|&address| {
            self.memory.add_variable(address, entry.size);
            module.variables.lock().expect("a panic aborts").push(address);
        }))
    }

    fn kernel(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<Kernel>> {
        Ok(self.cpu.kernel(&module.image, entry)?.map(|code| Kernel { code, calls_host: module.calls_host }))
    }

    fn calls_host(&self, kernel: &Kernel) -> bool {
        kernel.calls_host
    }

    fn unload(&self, module: Module) -> Result<()> {
        enter("unload")?;
        count_objects(-1);
        let variables = module.variables.into_inner().expect("a panic aborts");
        variables.into_iter().for_each(|address| self.memory.remove_variable(address));
        self.cpu.unload(module.image)
    }

    fn allocate(&self, size: usize, host: usize, _kind: MemoryKind) -> Result<usize> {
        enter("allocate")?;
        self.memory.allocate(size, if self.plugin.flags & ffi::TGT_DEVICE_EXACT_BLOCKS != 0 { host } else { 0 })
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        self.memory.free(block);
        enter("free")
    }

    unsafe fn copy(
        &self,
        direction: Direction,
        to: usize,
        from: usize,
        size: usize,
        queue: &mut Queue<Self>,
    ) -> Result<()> {
        enter("copy")?;
        // SAFETY: `Device` requires a host range to stay valid until the queue is synchronised.
        unsafe { self.transfer(direction, to, from, size, queue) };
        Ok(())
    }

    /// Backwards, as the interface allows any order.
    unsafe fn copy_batch(
        &self,
        direction: Direction,
        copies: &[ffi::__tgt_copy],
        queue: &mut Queue<Self>,
    ) -> Result<()> {
        enter("copy_batch")?;
        for copy in copies.iter().rev() {
            // SAFETY: `Device` requires a host range to stay valid until the queue is synchronised.
            unsafe { self.transfer(direction, copy.to as usize, copy.from as usize, copy.size as usize, queue) };
        }
        Ok(())
    }

    unsafe fn copy_strided(&self, direction: Direction, copy: &Strided, queue: &mut Queue<Self>) -> Result<()> {
        enter("copy_strided")?;
        if copy.to_pitch.min(copy.from_pitch) < copy.width {
            broken_contract(format_args!("a pitch is less than the width in {copy:?}"));
        }
        for row in copy.each_row() {
            // SAFETY: `Device` requires a host range to stay valid until the queue is synchronised.
            unsafe { self.transfer(direction, row.to, row.from, row.width, queue) };
        }
        Ok(())
    }

    unsafe fn fill(&self, to: usize, byte: u8, size: usize, queue: &mut Queue<Self>) -> Result<()> {
        enter("fill")?;
        let memory = self.memory;
        defer(queue, move || {
            memory.check(to, size);
            // SAFETY: the range has just been checked.
            unsafe { ptr::write_bytes(to as *mut u8, byte, size) };
            Ok(())
        });
        Ok(())
    }

    fn reaches(&self, _peer: &Self) -> bool {
        self.plugin.peers
    }

    unsafe fn copy_to_peer(
        &self,
        peer: &Self,
        to: usize,
        from: usize,
        size: usize,
        queue: &mut Queue<Self>,
    ) -> Result<()> {
        enter("copy_to_peer")?;
        // SAFETY: neither range is the host's.
        unsafe { defer_copy(queue, (to, Some(peer.memory)), (from, Some(self.memory)), size) };
        Ok(())
    }

    unsafe fn launch(&self, kernel: &Kernel, launch: Launch<'_>, queue: &mut Queue<Self>) -> Result<()> {
        enter("launch")?;
        // SAFETY: a kernel lives until its image is unloaded, which needs its queues to be idle.
        let kernel: &'static omptarget_cpu::Kernel = unsafe { &*ptr::from_ref(&kernel.code) };
        let mut arguments = launch.arguments.to_vec();
        // Packed arguments are taken for a word each, which is all that the tests pass.
        let shape = Launch { arguments: &mut [], packed_bytes: 0, ..launch };
        // SAFETY: `Device::launch` requires the arguments that the kernel expects, and these are a copy of them.
        defer(queue, move || unsafe { kernel.launch(Launch { arguments: &mut arguments, ..shape }) });
        Ok(())
    }

    /// If it fails, the work is lost.
    fn synchronize(&self, queue: Box<Pending>) -> Result<()> {
        count_objects(-1);
        enter("synchronize")?;
        queue.run_until(usize::MAX)
    }

    fn synchronize_device(&self) -> Result<()> {
        enter("synchronize_device").map(|()| foreign::mock_foreign_finish())
    }

    fn is_done(&self, queue: &mut Pending) -> bool {
        queue.is_done()
    }

    unsafe fn lock(&self, host: usize, _size: usize) -> Result<usize> {
        enter("lock")?;
        count_objects(1);
        Ok(host)
    }

    unsafe fn unlock(&self, _host: usize) -> Result<()> {
        count_objects(-1);
        enter("unlock")
    }

    fn is_accessible(&self, address: usize, size: usize) -> bool {
        self.plugin.reaches_host || self.memory.holds(address, size) || foreign::holds(address)
    }

    fn is_pinned(&self, host: usize, size: usize) -> bool {
        self.memory.holds(host, size)
    }
}

impl Interop for MockDevice {
    fn create_interop(&self, _preferred_runtime: i32, with_queue: bool) -> Result<ffi::__tgt_interop> {
        enter("create_interop")?;
        count_objects(1);
        let handle = ptr::from_ref(self).cast_mut().cast();
        Ok(ffi::__tgt_interop {
            runtime_name: c"mock".as_ptr(),
            vendor_name: c"acme".as_ptr(),
            device: handle,
            device_type: c"struct mock_device *".as_ptr(),
            queue: if with_queue { handle } else { ptr::null_mut() },
            queue_type: c"struct mock_queue *".as_ptr(),
            ..Default::default()
        })
    }

    fn sync_interop(&self, _interop: &ffi::__tgt_interop) -> Result<()> {
        enter("sync_interop")
    }

    fn destroy_interop(&self, _interop: &ffi::__tgt_interop) -> Result<()> {
        count_objects(-1);
        enter("destroy_interop")
    }
}
