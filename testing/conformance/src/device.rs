//! A started device, and the steps from which checks are made.

use crate::{
    bytes::{ensure_same, source, target},
    plugin::{Plugin, call, device_image, succeed},
};
use anyhow::{Result, bail, ensure};
use omptarget_ffi::*;
use std::{
    ffi::{CStr, c_void},
    ptr, slice,
};

/// The entries' names and sizes. The image lacks two of them.
pub const ENTRIES: [(&CStr, u64); 5] = [
    (c"conformance_echo", 0),
    (c"conformance_absent_kernel", 0),
    (c"conformance_total", 8),
    (c"conformance_absent_variable", 8),
    (c"conformance_add", 0),
];

#[derive(Clone, Copy)]
pub struct Device {
    pub plugin: &'static Plugin,
    pub index: i32,
    /// The next device, or this one if it is alone.
    pub neighbour: i32,
    pub loaded: Loaded,
}

/// Addresses, as numbers so that threads can share them.
#[derive(Clone, Copy, Default)]
pub struct Loaded {
    pub table: usize,
    pub echo: usize,
    pub total: usize,
    pub add: usize,
}

impl Loaded {
    pub fn entries(&self) -> &[__tgt_offload_entry] {
        // SAFETY: the table came from `load_binary`, and is not used once it has been unloaded.
        unsafe {
            let table = &*(self.table as *const __tgt_target_table);
            slice::from_raw_parts(table.entries_begin, table.entries_end.offset_from_unsigned(table.entries_begin))
        }
    }
}

impl Device {
    pub fn start_all(plugin: &'static Plugin, most: i32) -> Result<Vec<Self>> {
        let count = plugin.device_count()?.min(most);
        let start = |index| {
            if plugin.has("set_device_number") {
                call!(plugin, set_device_number(index, index, count));
            }
            succeed!(plugin, init_device(index));
            let device = Self { plugin, index, neighbour: (index + 1) % count, loaded: Loaded::default() };
            Ok(Self { loaded: device.load()?, ..device })
        };
        (0..count).map(start).collect()
    }

    pub fn other(&self) -> Self {
        Self { index: self.neighbour, neighbour: self.index, loaded: Loaded::default(), ..*self }
    }

    /// Null on failure.
    pub fn try_load(&self, bytes: &'static [u8]) -> Result<*mut __tgt_target_table> {
        // The image stays valid until it is unloaded, which may be never.
        let entry = |(name, size): (&'static CStr, u64)| {
            let addr = ptr::from_mut(Box::leak(Box::new(0u64))).cast();
            __tgt_offload_entry { addr, name: name.as_ptr(), size, ..Default::default() }
        };
        let image = Box::leak(Box::new(device_image(bytes, Vec::leak(ENTRIES.map(entry).into()))));
        Ok(call!(self.plugin, load_binary(self.index, image)))
    }

    pub fn load(&self) -> Result<Loaded> {
        let table = self.try_load(&self.plugin.image)? as usize;
        ensure!(table != 0, "load_binary failed: {}", self.plugin.cause());
        let loaded = Loaded { table, ..Loaded::default() };
        let addresses: Vec<_> = loaded.entries().iter().map(|entry| entry.addr as usize).collect();
        let [echo @ (1..), _, total @ (1..), _, add @ (1..)] = addresses[..] else {
            bail!("load_binary gave the addresses {addresses:x?} for {ENTRIES:?}");
        };
        Ok(Loaded { table, echo, total, add })
    }

    pub fn allocate(&self, size: usize, kind: u32) -> Result<Block> {
        let address = call!(self.plugin, data_alloc(self.index, size as i64, ptr::null_mut(), kind as i32));
        ensure!(!address.is_null(), "data_alloc of {size} bytes of kind {kind} failed: {}", self.plugin.cause());
        Ok(Block { device: *self, address, size })
    }

    /// Device memory that holds the bytes.
    pub fn block(&self, bytes: &[u8]) -> Result<Block> {
        let block = self.allocate(bytes.len(), TGT_ALLOC_DEVICE)?;
        self.write(block.address, bytes)?;
        Ok(block)
    }

    pub fn write(&self, to: *mut c_void, bytes: &[u8]) -> Result<()> {
        succeed!(self.plugin, data_submit(self.index, to, source(bytes), bytes.len() as i64));
        Ok(())
    }

    pub fn read(&self, from: *mut c_void, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        succeed!(self.plugin, data_retrieve(self.index, target(&mut bytes), from, size as i64));
        Ok(bytes)
    }

    /// Gives `work` a queue, and then waits for it.
    pub fn queued(&self, work: impl FnOnce(&mut __tgt_async_info) -> Result<()>) -> Result<()> {
        let mut queue = __tgt_async_info::default();
        let outcome = work(&mut queue);
        if self.plugin.has("synchronize") {
            succeed!(self.plugin, synchronize(self.index, &mut queue));
        }
        ensure!(queue.queue.is_null(), "work is still pending");
        outcome
    }

    /// Has a kernel add `amount` to each of `count` bytes.
    pub fn add(&self, bytes: *mut c_void, count: usize, amount: u8) -> Result<()> {
        let (mut arguments, mut offsets) = (add_arguments(bytes, count, amount), [0; 4]);
        let kernel = self.loaded.add as *mut c_void;
        succeed!(self.plugin, run_target_region(self.index, kernel, arguments.as_mut_ptr(), offsets.as_mut_ptr(), 4));
        Ok(())
    }

    pub fn add_later(&self, block: &Block, amount: u8, queue: &mut __tgt_async_info) -> Result<()> {
        let (mut arguments, mut offsets) = (add_arguments(block.address, block.size, amount), [0; 4]);
        let (kernel, pointer) = (self.loaded.add as *mut c_void, arguments.as_mut_ptr());
        if self.plugin.has("run_kernel") {
            let mut launch = one_thread(pointer.cast(), 4);
            succeed!(self.plugin, run_kernel(self.index, kernel, &mut launch, queue));
        } else {
            succeed!(self.plugin, run_target_region_async(self.index, kernel, pointer, offsets.as_mut_ptr(), 4, queue));
        }
        // The arguments need last only until the call returns.
        std::hint::black_box(&mut arguments).fill(ptr::null_mut());
        Ok(())
    }
}

fn add_arguments(bytes: *mut c_void, count: usize, amount: u8) -> [*mut c_void; 4] {
    [ptr::null_mut(), bytes, count as *mut c_void, usize::from(amount) as *mut c_void]
}

pub fn one_thread(arguments: *mut u64, count: u32) -> __tgt_launch {
    let size = size_of::<__tgt_launch>() as u32;
    __tgt_launch { size, arguments, count, teams: [1, 0, 0], threads: [1, 0, 0], ..Default::default() }
}

pub struct Block {
    device: Device,
    pub address: *mut c_void,
    pub size: usize,
}

impl Block {
    pub fn at(&self, offset: usize) -> *mut c_void {
        self.address.wrapping_byte_add(offset)
    }

    pub fn ensure_holds(&self, expected: &[u8]) -> Result<()> {
        ensure_same(&self.device.read(self.address, self.size)?, expected)
    }

    fn free(&self) -> Result<()> {
        succeed!(self.device.plugin, data_delete(self.device.index, self.address));
        Ok(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Err(error) = self.free() {
            println!("device {}: FAILED: {error}", self.device.index);
            std::process::exit(1);
        }
    }
}
