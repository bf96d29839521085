//! Device, host and shared memory from the driver. The core pools it, so these calls are rare.

use crate::{api::*, card::Card};
use omptarget_gpu::Ranges;
use omptarget_sdk::{Error, MemoryKind, Result};
use std::{
    ffi::{CStr, c_void},
    mem, ptr,
    sync::RwLock,
};

/// Enough for every vector type and cache line.
const ALIGNMENT: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    Device,
    Host,
    Shared,
    /// The program's own memory, which the driver has pinned.
    Locked,
}

/// A device's blocks.
#[derive(Default)]
pub struct Blocks(RwLock<Ranges<BlockKind>>);

impl Blocks {
    /// `None` unless one block holds the whole range.
    #[inline]
    pub fn kind_of(&self, address: usize, size: usize) -> Option<BlockKind> {
        self.0.read().unwrap().holding(address, size).copied()
    }

    fn add(&self, address: usize, size: usize, block_kind: BlockKind) {
        self.0.write().unwrap().insert(address, size, block_kind);
    }

    /// Call it before the driver frees the block, since after that another thread may get the same address.
    fn remove(&self, address: usize) -> Result<()> {
        let removed = self.0.write().unwrap().remove(address);
        removed.map(drop).ok_or_else(|| Error::new(format_args!("{address:#x} starts no block of this device")))
    }
}

impl Card {
    pub fn allocate_block(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.check_usable()?;
        let total = self.hardware.memory_bytes;
        if kind == MemoryKind::Device && total != 0 && size as u64 > total {
            return Err(Error::new(format_args!("out of device memory: the device has {total} bytes in all")));
        }
        let block_kind = match kind {
            // An integrated GPU has only the host's memory, where a copy needs no call to the driver.
            MemoryKind::Device if self.hardware.is_integrated => BlockKind::Shared,
            MemoryKind::Device => BlockKind::Device,
            MemoryKind::Host => BlockKind::Host,
            MemoryKind::Shared => BlockKind::Shared,
        };
        // The driver refuses an empty block.
        let size = size.max(1);
        let block = self.check_status(self.allocate_in(block_kind, size))?;
        // SAFETY: the block is new.
        unsafe { self.make_resident(block, size, kind) }?;
        self.blocks.add(block as usize, size, block_kind);
        Ok(block as usize)
    }

    /// A launch makes resident the blocks that its arguments point into, and others only if the compiler saw the kernel
    /// load a pointer. But the base of `map(a[100:10])` lies before its block. And as the driver overcommits, memory
    /// would otherwise run out in a launch, too late for the core to empty its pools and try again.
    ///
    /// # Safety
    /// Nothing else has the block, which is freed on failure.
    unsafe fn make_resident(&self, block: *mut c_void, size: usize, kind: MemoryKind) -> Status {
        // SAFETY: the handles are of one driver, and nothing else has the block by this function's contract.
        unsafe {
            match self.check_status(ze!(zeContextMakeMemoryResident(self.context, self.hardware.handle, block, size))) {
                // The driver leaves residency to its launches. Intel's gives the second status when it only simulates.
                Err(Failure { code: ZE_RESULT_ERROR_UNSUPPORTED_FEATURE | ZE_RESULT_ERROR_UNINITIALIZED, .. }) => {
                    Ok(())
                }
                // Shared memory may be more than the GPU holds. Launches then bring in what they name.
                Err(Failure { code: ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, .. }) if kind == MemoryKind::Shared => Ok(()),
                outcome => outcome.inspect_err(|_| _ = ze!(zeMemFree(self.context, block))),
            }
        }
    }

    fn allocate_in(&self, block_kind: BlockKind, size: usize) -> Status<*mut c_void> {
        let relaxed = tagged!(
            ze_relaxed_allocation_limits_exp_desc_t,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
        );
        let is_large = size as u64 > self.hardware.max_alloc_bytes;
        let extension = if is_large { ptr::from_ref(&relaxed).cast() } else { ptr::null() };
        let on_device = tagged!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, pNext: extension);
        let on_host = tagged!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: extension);
        let (context, device) = (self.context, self.hardware.handle);
        // SAFETY: the handles are of one driver, and the descriptions outlast the calls.
        unsafe {
            match block_kind {
                BlockKind::Device => {
                    output(|out| ze!(zeMemAllocDevice(context, &on_device, size, ALIGNMENT, device, out)))
                }
                BlockKind::Shared => {
                    output(|out| ze!(zeMemAllocShared(context, &on_device, &on_host, size, ALIGNMENT, device, out)))
                }
                BlockKind::Host | BlockKind::Locked => {
                    output(|out| ze!(zeMemAllocHost(context, &on_host, size, ALIGNMENT, out)))
                }
            }
        }
    }

    /// # Safety
    /// No pending work uses the block.
    pub unsafe fn free_block(&self, block: usize) -> Result<()> {
        if !releases_objects() || self.is_lost() {
            return Ok(());
        }
        self.blocks.remove(block)?;
        // SAFETY: the block is this context's, and no work uses it by this function's contract.
        Ok(unsafe { ze!(zeMemFree(self.context, block as *mut c_void)) }?)
    }

    /// # Safety
    /// The range is host memory, and stays mapped until `unlock`.
    pub unsafe fn lock(&self, host: usize, size: usize) -> Result<()> {
        type Import = unsafe extern "C" fn(ze_driver_handle_t, usize, usize) -> ze_result_t;
        self.check_usable()?;
        if self.blocks.kind_of(host, size).is_some_and(|block_kind| block_kind != BlockKind::Locked) {
            return Ok(());
        }
        let (driver, function) = (&self.hardware.driver, self.extension(c"zexDriverImportExternalPointer")?);
        let mut locks = driver.locks.lock().unwrap();
        // SAFETY: that is the function's type in Intel's driver, and the range stays mapped by this function's
        // contract.
        let import = || unsafe { mem::transmute::<*mut c_void, Import>(function)(driver.handle, host, size) };
        call("zexDriverImportExternalPointer", import)?;
        *locks.entry(host).or_default() += 1;
        self.blocks.add(host, size, BlockKind::Locked);
        Ok(())
    }

    /// # Safety
    /// No pending work uses the range that `lock` got.
    pub unsafe fn unlock(&self, host: usize) -> Result<()> {
        type Release = unsafe extern "C" fn(ze_driver_handle_t, usize) -> ze_result_t;
        if !releases_objects() || self.blocks.kind_of(host, 1).is_some_and(|block_kind| block_kind != BlockKind::Locked)
        {
            return Ok(());
        }
        self.blocks.remove(host)?;
        let (driver, function) = (&self.hardware.driver, self.extension(c"zexDriverReleaseImportedPointer")?);
        let mut locks = driver.locks.lock().unwrap();
        if let Some(devices @ 2..) = locks.remove(&host) {
            locks.insert(host, devices - 1);
            return Ok(());
        }
        // SAFETY: that is the function's type in Intel's driver, and the range was imported.
        let release = || unsafe { mem::transmute::<*mut c_void, Release>(function)(driver.handle, host) };
        Ok(call("zexDriverReleaseImportedPointer", release)?)
    }

    fn extension(&self, name: &CStr) -> Result<*mut c_void> {
        let driver = self.hardware.driver.handle;
        // SAFETY: the handle is the driver's, and the name ends in a NUL.
        let found = output(|out| unsafe { ze!(zeDriverGetExtensionFunctionAddress(driver, name.as_ptr(), out)) });
        let function = found.ok().filter(|function| !function.is_null());
        function.ok_or_else(|| Error::new(format_args!("the driver cannot lock host memory: it lacks {name:?}")))
    }
}
