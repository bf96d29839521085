//! What a plugin supplies. The core validates arguments and tracks mappings; a plugin only drives its devices.

use crate::{Direction, Entry, Error, Identity, Image, Launch, MemoryKind, Properties, Queue, Result, Strided, ffi};

/// A family of devices, before any of them is started.
pub trait Plugin: Sized + Send + Sync + 'static {
    type Device: Device;

    /// Whether the image is in this plugin's format. It must not start a driver.
    fn accepts(image: &Image<'_>) -> bool;

    /// Finds the devices, on the first call that needs them. An error says why there is none.
    fn discover() -> Result<Self>;

    fn device_count(&self) -> usize;

    fn properties(&self, index: usize) -> Result<Properties>;

    /// The most dynamic shared memory that a team can get.
    fn group_memory_bytes(&self, _index: usize) -> u64 {
        0
    }

    /// A name that is the same in every run. Without one the core makes one up.
    fn uid(&self, _index: usize) -> Result<String> {
        Err(Error::unsupported("UIDs"))
    }

    /// How well the device suits an accepted image (above 0, higher is better), or why it cannot run it.
    fn rank(&self, _index: usize, _image: &Image<'_>) -> Result<i32> {
        Ok(1)
    }

    /// Starts a device. It is never shut down.
    fn open(&'static self, index: usize, identity: Identity) -> Result<Self::Device>;
}

/// A started device. Work on one queue happens in order; any call may also finish its work at once.
///
/// The `unsafe` methods share one contract: each address is valid, on the side that it names, for the given size until
/// the queue has been synchronised.
#[allow(clippy::missing_safety_doc, reason = "the contract above covers them all")]
pub trait Device: Sized + Send + Sync + 'static {
    type Module: Send + Sync;
    type Kernel: Send + Sync;
    type Queue: Send;

    fn load(&self, image: &Image<'_>) -> Result<Self::Module>;

    /// The address of the entry's symbol, or `None` if the image lacks it.
    fn variable(&self, module: &Self::Module, entry: &Entry<'_>) -> Result<Option<usize>>;

    /// `None` if the image lacks the kernel. It is dropped before its module is unloaded.
    fn kernel(&self, module: &Self::Module, entry: &Entry<'_>) -> Result<Option<Self::Kernel>>;

    /// Runs the image's own destructors and releases it.
    fn unload(&self, module: Self::Module) -> Result<()>;

    /// `host` is the address that the block will mirror, or 0.
    fn allocate(&self, size: usize, host: usize, kind: MemoryKind) -> Result<usize>;

    /// `block` came from `allocate`, and no pending work uses it.
    unsafe fn free(&self, block: usize) -> Result<()>;

    unsafe fn copy(
        &self,
        direction: Direction,
        to: usize,
        from: usize,
        size: usize,
        queue: &mut Queue<Self>,
    ) -> Result<()>;

    /// The arguments are those that the kernel's compiler expects.
    unsafe fn launch(&self, kernel: &Self::Kernel, launch: Launch<'_>, queue: &mut Queue<Self>) -> Result<()>;

    /// Waits for the queue's work.
    #[allow(clippy::boxed_local, reason = "a device keeps the box for its next queue")]
    fn synchronize(&self, _queue: Box<Self::Queue>) -> Result<()> {
        Ok(())
    }

    /// Whether `synchronize` would return without waiting.
    fn is_done(&self, _queue: &mut Self::Queue) -> bool {
        true
    }

    /// The thread returns to the program while the queue has work. See `__tgt_rtl_flush`.
    fn flush(&self, _queue: &mut Self::Queue) {}

    #[inline]
    unsafe fn copy_batch(
        &self,
        direction: Direction,
        copies: &[ffi::__tgt_copy],
        queue: &mut Queue<Self>,
    ) -> Result<()> {
        // SAFETY: the caller's contract covers each copy.
        copies
            .iter()
            .try_for_each(|c| unsafe { self.copy(direction, c.to as usize, c.from as usize, c.size as usize, queue) })
    }

    unsafe fn copy_strided(&self, direction: Direction, copy: &Strided, queue: &mut Queue<Self>) -> Result<()> {
        // SAFETY: the caller's contract covers each row.
        copy.each_row().try_for_each(|row| unsafe { self.copy(direction, row.to, row.from, row.width, queue) })
    }

    /// Exported with the `fill` group.
    unsafe fn fill(&self, _to: usize, _byte: u8, _size: usize, _queue: &mut Queue<Self>) -> Result<()> {
        Err(Error::unsupported("fill"))
    }

    /// Whether the kernel may print, exit or call the host in another way. Exported with the `calls_host` group, which
    /// allows run-ahead if the device has events too.
    fn calls_host(&self, _kernel: &Self::Kernel) -> bool {
        true
    }

    /// Waits for all work on the device, also other libraries'. Exported with the `synchronize_device` group.
    fn synchronize_device(&self) -> Result<()> {
        Err(Error::unsupported("waiting for the whole device"))
    }

    /// Whether `copy_to_peer` can reach another device.
    fn reaches(&self, _peer: &Self) -> bool {
        false
    }

    unsafe fn copy_to_peer(
        &self,
        _peer: &Self,
        _to: usize,
        _from: usize,
        _size: usize,
        _queue: &mut Queue<Self>,
    ) -> Result<()> {
        Err(Error::unsupported("copies between devices"))
    }

    /// Page-locks host memory, and gives the address by which the device reaches it.
    unsafe fn lock(&self, host: usize, _size: usize) -> Result<usize> {
        Ok(host)
    }

    unsafe fn unlock(&self, _host: usize) -> Result<()> {
        Ok(())
    }

    /// Whether kernels can use the range without a mapping.
    fn is_accessible(&self, _address: usize, _size: usize) -> bool {
        false
    }

    /// Whether the device copies to and from the host range at full speed. See `TGT_DEVICE_PINNED_COPIES`.
    fn is_pinned(&self, _host: usize, _size: usize) -> bool {
        false
    }

    /// Facts for `__tgt_print_device_info`, beyond the properties.
    fn details(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

/// Events, which order one queue after another. Exported with the `events` group.
pub trait Events: Device {
    type Event: Send + Sync;

    fn create_event(&self) -> Result<Self::Event>;
    fn record_event(&self, event: &Self::Event, queue: &mut Queue<Self>) -> Result<()>;
    fn wait_event(&self, event: &Self::Event, queue: &mut Queue<Self>) -> Result<()>;
    fn sync_event(&self, event: &Self::Event) -> Result<()>;
    fn destroy_event(&self, event: Self::Event) -> Result<()>;
}

/// Native handles for the `interop` construct. Exported with the `interop` group.
pub trait Interop: Device {
    fn create_interop(&self, preferred_runtime: i32, with_queue: bool) -> Result<ffi::__tgt_interop>;
    fn sync_interop(&self, interop: &ffi::__tgt_interop) -> Result<()>;
    fn destroy_interop(&self, interop: &ffi::__tgt_interop) -> Result<()>;
}
