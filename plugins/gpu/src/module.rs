//! An image that the driver has loaded, and its globals.

use crate::{Driver, Queues, words::damaged};
use omptarget_sdk::{Direction, Entry, Error, Result, ffi};
use std::ffi::CStr;

/// A piece of device memory.
#[derive(Debug, Clone, Copy)]
pub struct Global {
    pub address: usize,
    pub size: usize,
}

/// Each call has finished its work when it returns.
pub trait Module {
    type Driver: Driver;

    /// The kernels that call the image's constructors and destructors.
    const INIT_KERNEL: &CStr;
    const FINI_KERNEL: &CStr;
    /// Whether they find their functions by themselves. Otherwise the runtime builds an array for each.
    const LINKER_BUILDS_ARRAYS: bool = false;

    fn queues(&self) -> &Queues<Self::Driver>;

    fn global(&self, name: &CStr) -> Result<Option<Global>>;

    /// False if no code uses the image's RPC client. That then gets no ports, and no thread polls for it.
    fn calls_host(&self) -> bool {
        true
    }

    /// Launches one thread, without arguments.
    fn run(&self, kernel: &CStr) -> Result<()>;

    /// The rate of the counter behind `omp_get_wtime` in a kernel.
    fn clock_hertz(&self) -> u64 {
        1_000_000_000
    }

    /// The threads in a warp, where the compiler chooses that and not the GPU. At most 64.
    fn warp(&self) -> Option<u32> {
        None
    }

    /// The address of the entry's symbol. Copies of the host's size must fit there.
    fn variable(&self, entry: &Entry<'_>) -> Result<Option<usize>> {
        let Some(global) = self.global(entry.name)? else { return Ok(None) };
        // The size of a vtable entry is the table's, and its symbol only points there.
        if global.size < entry.size && entry.flags & ffi::TGT_ENTRY_VTABLE == 0 {
            return Err(Error::new(format_args!(
                "the variable {:?} has {} bytes on the host and only {} on the GPU",
                entry.name, entry.size, global.size
            )));
        }
        Ok(Some(global.address))
    }

    /// The bytes that a global has on the device.
    fn value(&self, name: &CStr) -> Result<Option<Vec<u8>>> {
        let Some(Global { address, size }) = self.global(name)? else { return Ok(None) };
        let mut bytes = vec![0; size];
        // SAFETY: both sides have `size` bytes.
        unsafe { self.queues().copy_now(Direction::ToHost, bytes.as_mut_ptr() as usize, address, size) }?;
        Ok(Some(bytes))
    }

    fn write(&self, to: Global, bytes: &[u8]) -> Result<()> {
        if to.size != bytes.len() {
            return Err(damaged(format_args!("a global has {} bytes, where {} are due", to.size, bytes.len())));
        }
        // SAFETY: both sides have that size.
        unsafe { self.queues().copy_now(Direction::ToDevice, to.address, bytes.as_ptr() as usize, to.size) }
    }
}
