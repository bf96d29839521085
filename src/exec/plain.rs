//! The quick protocol on a real device.

use super::{
    construct::{self, LARGEST_BRIEF},
    quick::{self, Outcome, PlainDevice, PlainKernel},
    transfer::Mover,
    workspace::{Running, Workspace},
};
use crate::{
    decode::{Launch, RawClauses},
    devices::{Device, Kernel, MemoryKind},
    error::Result,
    events::{self, ConstructKind},
    mapping::{Block, Item, MOST_PLAIN_ITEMS, Plan, Role, Touch},
    memory,
};
use std::ptr;

/// After a kernel's launch was declined, this many more go straight to the general protocol.
const PAUSE: u8 = 8;

impl PlainDevice for Mover<'_> {
    /// Under unified memory what is absent stays on the host.
    #[inline(always)]
    fn room(&self) -> usize {
        if self.device.copies_briefly && !self.device.rules().unified_memory { LARGEST_BRIEF } else { 0 }
    }

    #[inline(never)]
    fn store(&mut self, item: &Item) -> Option<(usize, Block)> {
        memory::storage_at_hand(self.device.memory(MemoryKind::Device).pool, self.lane, self.device.layout, item)
    }

    #[inline(never)]
    fn free(&mut self, touches: &[Touch], role: Role) {
        construct::free_storage(self, touches, role);
    }

    #[inline(always)]
    fn list_copy(&mut self, direction: u32, host: usize, device: usize, size: usize) {
        self.list(direction, host, device, size);
    }

    #[inline(always)]
    fn copy_listed(&mut self, direction: Option<u32>) -> Result<()> {
        let Some(direction) = direction else {
            self.forget_listed();
            return Ok(());
        };
        let queued = self.flush(direction);
        self.wait_after(queued)
    }

    fn patch(&mut self, plan: &Plan) -> Result<()> {
        let queued = self.patches(plan);
        self.wait_after(queued)
    }
}

struct Call<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    running: &'a mut Running,
    arguments: &'a mut [u64; MOST_PLAIN_ITEMS + 1],
    count: usize,
}

impl<'m> PlainKernel<Mover<'m>> for Call<'_> {
    #[inline(always)]
    fn add_argument(&mut self, value: usize) {
        self.arguments[self.count % (MOST_PLAIN_ITEMS + 1)] = value as u64;
        self.count += 1;
    }

    #[inline(always)]
    fn run(&mut self, mover: &mut Mover<'m>) -> Result<()> {
        let (kernel, launch, arguments) = (self.kernel, self.launch, &mut self.arguments[..self.count]);
        let queued = self.running.during(
            kernel,
            #[inline(always)]
            || construct::queue_kernel(mover, kernel, launch, arguments),
        );
        mover.wait_after(queued)
    }
}

#[inline(always)]
fn may_be_plain(device: &Device, workspace: &Workspace, raw: &RawClauses) -> bool {
    !(workspace.caller.nowait | events::is_active() | device.rules().always_attach)
        && raw.count as usize <= MOST_PLAIN_ITEMS
        && raw.may_be_plain()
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
    if !may_be_plain(device, workspace, raw) {
        return false;
    }
    let Workspace { caller, running, lane, plan, transfers, kernels, plain_arguments, undecoded, .. } = workspace;
    let cached = kernels.find(device, launch.region).unwrap_or_else(|error| error.abort(*caller));
    if cached.pause != 0 {
        cached.pause -= 1;
        return false;
    }
    let (kernel, mut mover) = (&cached.kernel, Mover { device, state: transfers, lane: *lane, is_deferred: false });
    let count = launch.convention.adds_first_argument(kernel.conventions).into();
    plain_arguments[0] = 0;
    let mut call = Call { kernel, launch, running, arguments: plain_arguments, count };
    undecoded.set(raw);
    // SAFETY: the caller's duty, and each index is below the count.
    let outcome = unsafe {
        quick::launch(
            &device.table,
            plan,
            raw.count as usize,
            #[inline(always)]
            |index| raw.plain_item(index),
            &mut mover,
            &mut call,
        )
    };
    undecoded.set(ptr::null());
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

/// The same for a data construct.
///
/// # Safety
/// The clauses are a compiler's.
#[inline(always)]
pub unsafe fn try_data(
    device: &'static Device,
    workspace: &mut Workspace,
    kind: ConstructKind,
    raw: &RawClauses,
) -> bool {
    if !may_be_plain(device, workspace, raw) {
        return false;
    }
    let Workspace { caller, lane, plan, transfers, undecoded, .. } = workspace;
    let (table, count, mover) =
        (&device.table, raw.count as usize, &mut Mover { device, state: transfers, lane: *lane, is_deferred: false });
    undecoded.set(raw);
    // SAFETY: the caller's duty, and each index is below the count.
    let outcome = unsafe {
        match kind {
            ConstructKind::EnterData => quick::enter_data(
                table,
                plan,
                count,
                #[inline(always)]
                |index| raw.plain_item(index),
                mover,
            ),
            ConstructKind::ExitData => quick::exit_data(
                table,
                plan,
                count,
                #[inline(always)]
                |index| raw.plain_item(index),
                mover,
            ),
            _ => quick::update(
                table,
                plan,
                count,
                #[inline(always)]
                |index| raw.plain_item(index),
                mover,
            ),
        }
    };
    undecoded.set(ptr::null());
    outcome.unwrap_or_else(|error| error.abort(*caller))
}
