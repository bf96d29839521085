//! The quick map rules on a real device. Each function gives `None`, having done nothing, if they decline.

use super::{backend::LARGEST_BRIEF, construct, workspace::Workspace};
use crate::{
    abi::decode::{RawClauses, RawItems, RawLaunch},
    base::source::Site,
    device::{Device, MemoryKind, device_table, memory},
    events::{self, Caller, ConstructKind},
    map::{
        Block, Item, Storage,
        quick::{Ending, Memory, Quick},
    },
};
use std::ptr;

/// After a kernel's launch was declined, this many more go straight to the general protocol.
const PAUSE: u8 = 8;

struct DeviceMemory {
    device: &'static Device,
    lane: usize,
}

impl DeviceMemory {
    #[inline(always)]
    fn copy(from: usize, to: usize, size: usize) {
        // SAFETY: only a device whose memory is the process's has room for a copy. One side lies in a mapping whose
        // shard is held, and the program has named the other.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, size) }
    }
}

impl Memory for DeviceMemory {
    /// Under unified memory what is absent stays on the host.
    #[inline(always)]
    fn room(&self) -> usize {
        if self.device.has_plain_memory && !self.device.rules().unified_memory { LARGEST_BRIEF } else { 0 }
    }

    #[inline(always)]
    fn may_keep(&self) -> bool {
        self.device.has_plain_memory && self.device.memory(MemoryKind::Device).pool.keeps_freely()
    }

    #[inline(never)]
    fn store(&mut self, item: &Item) -> Option<(usize, Block)> {
        memory::storage_at_hand(self.device.memory(MemoryKind::Device).pool, self.lane, self.device.layout, item)
    }

    #[inline(never)]
    fn free(&mut self, storage: &[Storage]) {
        self.device.free(self.lane, storage.iter().copied());
    }

    #[inline(always)]
    fn upload(&mut self, host: usize, device: usize, size: usize) {
        Self::copy(host, device, size);
    }

    #[inline(always)]
    fn download(&mut self, host: usize, device: usize, size: usize) {
        Self::copy(device, host, size);
    }

    #[inline(always)]
    fn write_word(&mut self, device: usize, value: usize) {
        Self::copy(&raw const value as usize, device, size_of_val(&value));
    }
}

/// Lends `work` the thread's workspace, if the construct is one to try.
///
/// # Safety
/// The clauses are a compiler's.
#[inline(always)]
unsafe fn attempt(
    site: Site,
    device: i64,
    raw: &RawClauses,
    work: impl FnOnce(&'static Device, &mut Workspace, RawItems<'_>) -> Option<()>,
) -> Option<()> {
    let device = device_table::ready_for_construct(device).filter(|device| !device.rules().always_attach)?;
    // SAFETY: the caller's duty.
    let items = unsafe { raw.quick_items(site) }.filter(|_| !events::is_active())?;
    Workspace::with_own(
        Caller { site, routine: None, nowait: false },
        #[inline(always)]
        |workspace| {
            workspace.undecoded.set(raw);
            let outcome = work(device, workspace, items);
            workspace.undecoded.set(ptr::null());
            outcome
        },
    )?
}

/// Aborts on failure.
///
/// # Safety
/// The launch is a compiler's.
#[inline(always)]
pub unsafe fn launch(site: Site, device: i64, raw_launch: &RawLaunch<'_>, nowait: bool) -> Option<()> {
    let convention = raw_launch.convention()?;
    let raw = raw_launch.clauses();
    // SAFETY: the caller's duty.
    unsafe {
        attempt(
            site,
            device,
            raw,
            #[inline(always)]
            |device, workspace, items| {
                let Workspace { running, lane, notes, transfers, kernels, .. } = workspace;
                let cached = kernels.find(device, raw_launch.region).ok()?;
                if cached.pause != 0 {
                    cached.pause -= u8::from(!cached.kernel.has_replicas);
                    return None;
                }
                let (kernel, queue) = (&cached.kernel, &mut transfers.queue);
                notes.arguments.clear();
                notes.arguments.extend(convention.adds_first_argument(kernel.conventions).then_some(0));
                let ending = Quick::new(&device.table, notes, items, DeviceMemory { device, lane: *lane }).launch(
                    #[inline(always)]
                    |arguments| {
                        let geometry = raw_launch.geometry();
                        let queued = running.during(
                            kernel,
                            #[inline(always)]
                            || construct::queue_kernel(device, queue, kernel, convention, &geometry, arguments),
                        );
                        if queue.queue.is_null() {
                            return queued;
                        }
                        queued.and(if nowait { device.driver.wait_quietly(queue) } else { device.driver.wait(queue) })
                    },
                );
                match ending {
                    Some(Ending::Done) => {}
                    Some(Ending::Unfinished(result)) => {
                        let kernel = cached.kernel;
                        construct::finish_launch(device, workspace, &kernel, raw, result);
                    }
                    None => {
                        cached.pause = PAUSE;
                        return None;
                    }
                }
                Some(())
            },
        )
    }
}

/// `target data`, `enter data`, `exit data` or `update`.
///
/// # Safety
/// The clauses are a compiler's.
#[inline(always)]
pub unsafe fn data(site: Site, device: i64, kind: ConstructKind, raw: &RawClauses) -> Option<()> {
    // SAFETY: the caller's duty.
    unsafe {
        attempt(
            site,
            device,
            raw,
            #[inline(always)]
            |device, workspace, items| {
                let memory = DeviceMemory { device, lane: workspace.lane };
                let mut quick = Quick::new(&device.table, &mut workspace.notes, items, memory);
                match kind {
                    ConstructKind::EnterData => quick.enter_data(),
                    ConstructKind::ExitData => quick.exit_data(),
                    _ => quick.update(),
                }
            },
        )
    }
}
