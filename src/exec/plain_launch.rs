//! The quick protocol on a real device.

use super::{
    construct::{self, LARGEST_BRIEF},
    quick::{self, Outcome, PlainDevice},
    transfer::Mover,
    workspace::{Running, Workspace},
};
use crate::{
    decode::{Launch, RawClauses},
    devices::{Device, Kernel, MemoryKind},
    error::Result,
    mapping::{Block, Item, MOST_PLAIN_ITEMS, Role, Touch},
    memory, registry,
};

/// After a kernel's launch was declined, this many more go straight to the general protocol.
const PAUSE: u8 = 32;

struct OnDevice<'a> {
    mover: Mover<'a>,
    kernel: &'a Kernel,
    launch: &'a Launch,
    running: &'a mut Running,
    arguments: &'a mut [u64; MOST_PLAIN_ITEMS + 1],
    count: usize,
}

impl PlainDevice for OnDevice<'_> {
    /// Only a CPU's copies are brief, and under unified memory what is absent stays on the host.
    #[inline(always)]
    fn room(&self) -> usize {
        if self.mover.device.copies_briefly && !registry::requires_unified_memory() { LARGEST_BRIEF } else { 0 }
    }

    #[inline(never)]
    fn store(&mut self, item: &Item) -> Option<(usize, Block)> {
        let device = self.mover.device;
        let request = memory::request_for(item.begin, item.size, item.base, device.layout);
        device.memory(MemoryKind::Device).pool.allocate_at_hand(self.mover.lane, request)
    }

    #[inline(never)]
    fn free(&mut self, touches: &[Touch], role: Role) {
        construct::free_storage(&self.mover, touches, role);
    }

    #[inline(always)]
    fn list_copy(&mut self, direction: u32, host: usize, device: usize, size: usize) {
        self.mover.list(direction, host, device, size);
    }

    #[inline(always)]
    fn copy_listed(&mut self, direction: Option<u32>) -> Result<()> {
        let Some(direction) = direction else {
            self.mover.forget_listed();
            return Ok(());
        };
        let queued = self.mover.flush(direction);
        self.mover.wait_after(queued)
    }

    #[inline(always)]
    fn add_argument(&mut self, value: usize) {
        self.arguments[self.count % (MOST_PLAIN_ITEMS + 1)] = value as u64;
        self.count += 1;
    }

    #[inline(always)]
    fn run(&mut self) -> Result<()> {
        let Self { mover, kernel, launch, .. } = self;
        let arguments = &mut self.arguments[..self.count];
        let queued = self.running.during(
            kernel,
            #[inline(always)]
            || construct::queue_kernel(mover, kernel, launch, arguments),
        );
        mover.wait_after(queued)
    }
}

/// Gives false, having done nothing, if the launch is not plain. Aborts on failure.
///
/// # Safety
/// The launch and the clauses are a compiler's.
#[inline(always)]
pub unsafe fn try_launch(
    device: &'static Device,
    workspace: &mut Workspace,
    launch: &Launch,
    raw: &RawClauses,
) -> bool {
    let Workspace { caller, running, lane, plan, transfers, kernels, plain_arguments, undecoded, .. } = workspace;
    let cached = kernels.find(device, launch.region).unwrap_or_else(|error| error.abort(*caller));
    if cached.pause != 0 || raw.count as usize > MOST_PLAIN_ITEMS || !raw.may_be_plain() {
        cached.pause = cached.pause.saturating_sub(1);
        return false;
    }
    let (kernel, mover) = (&cached.kernel, Mover { device, state: transfers, lane: *lane, is_deferred: false });
    let count = launch.convention.adds_first_argument(kernel.conventions).into();
    plain_arguments[0] = 0;
    let mut backend = OnDevice { mover, kernel, launch, running, arguments: plain_arguments, count };
    undecoded.set(raw);
    // SAFETY: the caller's duty, and each index is below the count.
    let outcome = quick::launch(
        &device.table,
        plan,
        raw.count as usize,
        #[inline(always)]
        |index| unsafe { raw.plain_item(index) },
        &mut backend,
    );
    undecoded.set(std::ptr::null());
    match outcome {
        Ok(Outcome::Done) => {}
        Ok(Outcome::Declined) => {
            cached.pause = PAUSE;
            return false;
        }
        Ok(Outcome::Unfinished(result)) => {
            let kernel = cached.kernel;
            // SAFETY: the caller's duty.
            unsafe { construct::finish_launch(device, workspace, &kernel, raw, result) }
        }
        Err(error) => error.abort(*caller),
    }
    true
}
