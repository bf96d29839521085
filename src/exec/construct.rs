//! A construct on a real device: its events, its kernel and the report of its failure.

use super::{Report, backend::OnDevice, fault, protocol::Construct, trace, transfer::Mover, workspace::Workspace};
use crate::{
    base::error::Result,
    device::{Device, Geometry, Kernel},
    events::{self, Caller, ConstructKind, Event},
    map::{Items, MapType, Plan, Planner, Stop},
};

/// Where a kernel takes the pointer to its launch environment, which the plugin fills in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EnvironmentArgument {
    Absent,
    /// Before the items' arguments.
    First,
    /// It is the last item.
    Last,
    /// Absent if the kernel's image came in a container, else first.
    ByImage,
}

#[derive(Debug, Clone, Copy)]
pub struct Launch {
    /// The key of the kernel's entry.
    pub region: usize,
    pub geometry: Geometry,
    pub environment: EnvironmentArgument,
}

#[derive(Debug, Clone, Copy)]
pub enum Work {
    Data(ConstructKind),
    Target(Launch),
}

impl Workspace {
    /// Carries a construct out, and aborts if it fails. `OBSERVED` sends events.
    ///
    /// Gives false, having done nothing, if some items overlap and `items` cannot enclose them.
    #[inline(always)]
    pub fn run<const OBSERVED: bool>(&mut self, device: &'static Device, work: &Work, items: &mut impl Items) -> bool {
        let Self { caller, fault_context, lane, plan, arguments, transfers, kernels, .. } = self;
        let kind = if let Work::Data(kind) = *work { kind } else { ConstructKind::Target };
        if OBSERVED {
            let items = &items.to_list();
            events::emit(|| Event::ConstructBegan { device: device.number(), caller: *caller, kind, items });
        }
        fault_context.set_items(Some(items));
        let mover = Mover { device, state: transfers, lane: *lane, is_deferred: caller.nowait };
        let backend = OnDevice::<OBSERVED> { mover, caller };
        let mut construct = Construct(Planner::new(device.table(), plan, items, backend, device.rules()));
        // The kernel that a failure of the device is put down to.
        let mut suspect = None;
        let outcome = match work {
            Work::Data(ConstructKind::EnterData) => construct.enter_data(),
            Work::Data(ConstructKind::ExitData) => construct.exit_data(),
            Work::Data(_) => construct.update(),
            Work::Target(launch) => {
                let kernel = kernels.find(device, launch.region).unwrap_or_else(|error| error.abort(*caller));
                construct.target(
                    #[inline(always)]
                    |backend, plan, items| {
                        collect_arguments(arguments, plan, items);
                        fault_context.set_kernel(Some(kernel));
                        let queued = match OBSERVED || kernel.has_replicas {
                            true => launch_alone(backend, kernel, launch, arguments, plan, items),
                            false => queue_kernel(&mut backend.mover, kernel, launch, arguments),
                        };
                        fault_context.set_kernel(None);
                        // The fault of a kernel that is still queued surfaces in whatever call comes next.
                        if queued.is_err() || !backend.mover.is_idle() {
                            suspect = Some(kernel);
                        }
                        queued
                    },
                )
            }
        };
        drop(construct);
        fault_context.set_items(None);
        match (outcome, suspect) {
            (Ok(()), _) => {}
            (Err(Stop::Failed(error)), None) => error.abort(*caller),
            (Err(Stop::Failed(error)), Some(kernel)) => {
                fault::blame(error, kernel, &plan.references, Some(items)).abort(*caller)
            }
            (Err(_), _) => return false,
        }
        if OBSERVED {
            events::emit(|| Event::ConstructEnded { device: device.number(), caller: *caller, kind });
        }
        true
    }
}

/// The first word is room for the launch environment.
#[inline(always)]
fn collect_arguments(arguments: &mut Vec<u64>, plan: &Plan, items: &impl Items) {
    arguments.resize(arguments.len().max(items.count() + 1), 0);
    let mut count = 1;
    arguments[0] = 0;
    for index in 0..items.count() {
        let item = items.get(index);
        if item.kind.contains(MapType::ARGUMENT) {
            arguments[count] = plan.argument(&item, index) as u64;
            count += 1;
        }
    }
    arguments.truncate(count);
}

#[inline(always)]
fn queue_kernel(mover: &mut Mover<'_>, kernel: &Kernel, launch: &Launch, arguments: &mut [u64]) -> Result<()> {
    let is_first = launch.environment == EnvironmentArgument::First
        || launch.environment == EnvironmentArgument::ByImage && !kernel.conventions.in_container;
    let arguments = &mut arguments[usize::from(!is_first)..];
    let count = arguments.len();
    let environment = if launch.environment == EnvironmentArgument::Last { count as i32 } else { is_first.into() } - 1;
    // SAFETY: the arguments are the compiler's, translated, and their mappings are pinned until the wait.
    unsafe {
        mover.device.driver().launch(
            kernel.handle,
            arguments,
            count,
            environment,
            &launch.geometry,
            &mut mover.state.queue,
        )
    }
}

/// For a kernel that needs the queue to be idle before and after it.
#[inline(never)]
fn launch_alone<const OBSERVED: bool>(
    OnDevice { mover, caller }: &mut OnDevice<'_, OBSERVED>,
    kernel: &Kernel,
    launch: &Launch,
    arguments: &mut [u64],
    plan: &Plan,
    items: &dyn Items,
) -> Result<()> {
    let exchange = |mover: &mut Mover<'_>| match kernel.has_replicas {
        true => mover.wait().and_then(|()| mover.device.exchange_replicas(launch.region)),
        false => Ok(()),
    };
    exchange(mover)?;
    let mut queue = |mover: &mut Mover<'_>| queue_kernel(mover, kernel, launch, arguments);
    match OBSERVED {
        true => trace::launch(mover, **caller, kernel, &launch.geometry, plan, &items.to_list(), &mut queue)?,
        false => queue(mover)?,
    }
    exchange(mover)
}

/// `kernel<<<grid, block>>>(...)`. It maps nothing.
///
/// # Safety
/// `packed` holds the parameters of the kernel whose key is `region`.
pub unsafe fn launch_packed(
    caller: Caller,
    device: &'static Device,
    region: usize,
    geometry: &Geometry,
    packed: &[u8],
) -> Result<()> {
    Workspace::with(caller, |workspace| {
        let Workspace { lane, plan, arguments, transfers, kernels, .. } = workspace;
        let kernel = kernels.find(device, region)?;
        arguments.clear();
        arguments.extend(packed.chunks(size_of::<u64>()).map(|chunk| {
            let mut word = [0; size_of::<u64>()];
            word[..chunk.len()].copy_from_slice(chunk);
            u64::from_ne_bytes(word)
        }));
        plan.clear();
        let mover = &mut Mover { device, state: transfers, lane: *lane, is_deferred: false };
        // SAFETY: the arguments are a copy of `packed`, which holds the kernel's parameters.
        let mut queue = |mover: &mut Mover<'_>| unsafe {
            device.driver().launch(kernel.handle, arguments, packed.len(), -1, geometry, &mut mover.state.queue)
        };
        let launched = trace::launch(mover, caller, kernel, geometry, plan, &[], &mut queue);
        launched.map_err(|error| fault::blame(error, kernel, &[], None))
    })
}
