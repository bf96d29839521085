//! A decoded construct on a real device.

use super::{backend::OnDevice, deferred, fault, protocol::Construct, trace, transfer::Mover, workspace::Workspace};
use crate::{
    abi::decode::{Convention, Geometry, Launch, RawClauses},
    base::error::{Cause, Result},
    device::{Device, Kernel, Target, device_table, plugin::Queue},
    events::{self, Caller, ConstructKind, Event},
    map::{Item, MapType, Plan},
};

/// What is left to do once the clauses are decoded. `L` is a `Launch`, or a reference to one.
#[derive(Debug, Clone, Copy)]
pub(super) enum Work<L> {
    Data(ConstructKind),
    Target(L),
}

/// `target data`, `enter data`, `exit data` or `update`. With `may_move` it may finish later, on another thread.
///
/// # Safety
/// The clauses are a compiler's.
#[inline(always)]
pub unsafe fn data(caller: Caller, device: i64, kind: ConstructKind, raw: &RawClauses, may_move: bool) {
    // SAFETY: the caller's duty.
    unsafe { run(caller, device, raw, Work::Data(kind), may_move) };
}

/// Gives false if the program is to run the region on the host.
///
/// # Safety
/// The launch and the clauses are a compiler's.
#[inline(always)]
pub unsafe fn target(caller: Caller, device: i64, launch: &Launch, raw: &RawClauses, may_move: bool) -> bool {
    // SAFETY: the caller's duty.
    unsafe { run(caller, device, raw, Work::Target(launch), may_move) }
}

#[inline(never)]
unsafe fn run(caller: Caller, device: i64, raw: &RawClauses, work: Work<&Launch>, may_move: bool) -> bool {
    let device = match device_table::for_construct(device) {
        Ok(Target::Device(device)) => device,
        Ok(Target::Host) => return false,
        Err(error) => error.abort(caller),
    };
    // SAFETY: the caller's duty.
    Workspace::with(caller, |workspace| unsafe { run_in(workspace, device, raw, work, may_move) });
    true
}

#[inline(always)]
unsafe fn run_in(
    workspace: &mut Workspace,
    device: &'static Device,
    raw: &RawClauses,
    work: Work<&Launch>,
    may_move: bool,
) {
    // SAFETY: the clauses are a compiler's.
    let decoded = unsafe {
        match work {
            Work::Data(kind) => raw.decode_data(kind, workspace.caller.site, &mut workspace.clauses),
            Work::Target(_) => raw.decode(workspace.caller.site, &mut workspace.clauses),
        }
    };
    if let Err(error) = decoded {
        error.abort(workspace.caller);
    }
    if may_move {
        deferred::run(device, workspace, work);
    } else {
        carry_out(device, workspace, work);
    }
    if matches!(work, Work::Data(ConstructKind::EnterData))
        && (!workspace.caller.nowait || workspace.clauses.asks_for_addresses())
    {
        // SAFETY: the clauses are these arrays', and this thread has just entered them with the plan.
        unsafe { raw.open_region(&workspace.clauses, &workspace.plan) };
    }
}

/// Ends a quick launch by the general protocol. Aborts on failure.
///
/// # Safety
/// The clauses are the launch's.
#[cold]
#[inline(never)]
pub(super) unsafe fn finish_launch(
    device: &'static Device,
    workspace: &mut Workspace,
    kernel: &Kernel,
    raw: &RawClauses,
    launched: Result<()>,
) {
    let Workspace { caller, lane, clauses, plan, notes, transfers, .. } = workspace;
    // SAFETY: the caller's duty.
    let decoded = unsafe { raw.decode(caller.site, clauses) };
    plan.take_over(notes, &mut device.table.view(), &mut clauses.items);
    let backend = OnDevice {
        mover: Mover { device, state: transfers, lane: *lane, is_deferred: false },
        caller,
        is_observed: false,
    };
    let outcome = Construct { table: &device.table, plan, clauses, rules: device.rules(), backend }
        .after_kernel(launched.and(decoded));
    if let Err(error) = outcome {
        fault::blame(error, kernel, plan, &clauses.items).abort(*caller);
    }
}

/// Aborts on failure.
#[inline(always)]
pub(super) fn carry_out(device: &'static Device, workspace: &mut Workspace, work: Work<&Launch>) {
    let Workspace { caller, running, lane, clauses, plan, arguments, transfers, kernels, .. } = workspace;
    let kind = if let Work::Data(kind) = work { kind } else { ConstructKind::Target };
    let is_observed = events::is_active();
    if is_observed {
        events::emit(|| Event::ConstructBegan { device, caller: *caller, kind, items: &clauses.items });
    }
    let mover = Mover { device, state: transfers, lane: *lane, is_deferred: caller.nowait };
    let backend = OnDevice { mover, caller, is_observed };
    let mut construct = Construct { table: &device.table, plan, clauses, rules: device.rules(), backend };
    let outcome = match work {
        Work::Data(ConstructKind::EnterData) => construct.enter_data(),
        Work::Data(ConstructKind::ExitData) => construct.exit_data(),
        Work::Data(_) => construct.update(),
        Work::Target(launch) => {
            let kernel = &kernels.find(device, launch.region).unwrap_or_else(|error| error.abort(*caller)).kernel;
            let mut may_have_failed = false;
            let outcome = construct.target(
                #[inline(always)]
                |backend, plan, items| {
                    collect_arguments(kernel, launch, arguments, plan, items);
                    let mut queue = |mover: &mut Mover<'_>| {
                        let queue = &mut mover.state.queue;
                        running.during(kernel, || {
                            queue_kernel(device, queue, kernel, launch.convention, &launch.geometry, arguments)
                        })
                    };
                    let exchange =
                        |mover: &mut Mover<'_>| mover.wait().and_then(|()| device.exchange_replicas(launch.region));
                    if kernel.has_replicas {
                        exchange(&mut backend.mover)?;
                    }
                    let queued = if backend.is_observed {
                        trace::launch(backend, kernel, &launch.geometry, plan, items, &mut queue)
                    } else {
                        queue(&mut backend.mover)
                    };
                    may_have_failed = queued.is_err() || !backend.mover.is_idle();
                    if kernel.has_replicas { queued.and_then(|()| exchange(&mut backend.mover)) } else { queued }
                },
            );
            // The fault of a kernel that was still queued surfaces in whatever call comes next.
            outcome.map_err(|error| {
                if may_have_failed {
                    fault::blame(error, kernel, construct.plan, &construct.clauses.items)
                } else {
                    error
                }
            })
        }
    };
    if let Err(error) = outcome {
        error.abort(*caller);
    }
    if is_observed {
        events::emit(|| Event::ConstructEnded { device, caller: *caller, kind });
    }
}

#[inline(always)]
fn collect_arguments(kernel: &Kernel, launch: &Launch, arguments: &mut Vec<u64>, plan: &Plan, items: &[Item]) {
    arguments.clear();
    if launch.convention.adds_first_argument(kernel.conventions) {
        arguments.push(0);
    }
    for (index, item) in items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::ARGUMENT)) {
        let is_private_pointer = item.kind.contains(MapType::PRIVATE | MapType::ATTACH);
        arguments.push(if is_private_pointer { plan.private_pointer(index) } else { plan.translate(item) } as u64);
    }
}

#[inline(always)]
pub(super) fn queue_kernel(
    device: &Device,
    queue: &mut Queue,
    kernel: &Kernel,
    convention: Convention,
    geometry: &Geometry,
    arguments: &mut [u64],
) -> Result<()> {
    let (count, is_first) = (arguments.len(), convention.adds_first_argument(kernel.conventions));
    let environment = if convention == Convention::Last { count as i32 - 1 } else { i32::from(is_first) - 1 };
    // SAFETY: the arguments are the compiler's, translated, and their mappings are pinned until the wait.
    unsafe { device.driver.launch(kernel.handle, arguments, count, environment, geometry, queue) }
}

/// `kernel<<<grid, block>>>(...)` on the default device. It maps nothing.
///
/// # Safety
/// `packed` holds the parameters of the kernel whose key is `region`.
pub unsafe fn kernel_language(caller: Caller, region: usize, geometry: &Geometry, packed: &[u8]) -> Result<()> {
    let Target::Device(device) = device_table::for_construct(-1)? else {
        return Err(
            Cause::Unsupported("the default device is the host, and this kernel has no host version".into()).into()
        );
    };
    Workspace::with(caller, |workspace| {
        let Workspace { caller, lane, plan, arguments, transfers, kernels, .. } = workspace;
        let kernel = &kernels.find(device, region)?.kernel;
        arguments.clear();
        arguments.extend(packed.chunks(size_of::<u64>()).map(|chunk| {
            let mut word = [0; size_of::<u64>()];
            word[..chunk.len()].copy_from_slice(chunk);
            u64::from_ne_bytes(word)
        }));
        plan.clear();
        let mover = Mover { device, state: transfers, lane: *lane, is_deferred: false };
        let mut queue = |mover: &mut Mover<'_>| {
            // SAFETY: the caller's duty.
            unsafe {
                device.driver.launch(kernel.handle, arguments, packed.len(), -1, geometry, &mut mover.state.queue)
            }
        };
        let launched =
            trace::launch(&mut OnDevice { mover, caller, is_observed: true }, kernel, geometry, plan, &[], &mut queue);
        launched.map_err(|error| fault::blame(error, kernel, plan, &[]))
    })
}
