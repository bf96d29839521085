//! A construct on a real device: its events, its kernel and the report of its failure.

use super::{
    Report,
    backend::OnDevice,
    fault,
    protocol::{Backend, Construct},
    run_ahead::{KernelFacts, RunAhead},
    trace,
    workspace::Workspace,
};
use crate::{
    base::Result,
    device::{Device, Geometry, Kernel, run_ahead::Launched, transfer::Mover},
    events::{self, Caller, ConstructKind, Event},
    map::{Items, Plan, Planner, Sharing, Stop},
};
use omptarget_listener::Wait;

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

/// A launch's parameters. They are asked for when they are needed, so they need not be kept meanwhile.
pub trait Launch: Copy {
    /// The key of the kernel's entry.
    fn region(&self) -> usize;
    fn geometry(&self) -> Geometry;
    fn environment(&self) -> EnvironmentArgument;

    fn decoded(&self) -> DecodedLaunch {
        DecodedLaunch { region: self.region(), geometry: self.geometry(), environment: self.environment() }
    }
}

/// It borrows nothing from the program.
#[derive(Debug, Clone, Copy)]
pub struct DecodedLaunch {
    region: usize,
    geometry: Geometry,
    environment: EnvironmentArgument,
}

impl Launch for DecodedLaunch {
    fn region(&self) -> usize {
        self.region
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn environment(&self) -> EnvironmentArgument {
        self.environment
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Work<L = DecodedLaunch> {
    Data(ConstructKind),
    Target(L),
}

impl<L: Launch> Work<L> {
    pub fn kind(&self) -> ConstructKind {
        if let Self::Data(kind) = *self { kind } else { ConstructKind::Target }
    }

    #[inline]
    pub fn decoded(self) -> Work {
        match self {
            Self::Data(kind) => Work::Data(kind),
            Self::Target(launch) => Work::Target(launch.decoded()),
        }
    }
}

/// A backend whose work ends on a real device.
trait Launcher<'a, const OBSERVED: bool> {
    fn launch(&mut self, launch: impl FnOnce(&mut OnDevice<'a, OBSERVED>) -> Result<()>) -> Result<()>;
    /// Tells the listeners why the construct has waited, if that is known.
    fn report_wait(&self) {}
}

impl<'a, const OBSERVED: bool> Launcher<'a, OBSERVED> for OnDevice<'a, OBSERVED> {
    #[inline(always)]
    fn launch(&mut self, launch: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        launch(self)
    }
}

impl<'a, const OBSERVED: bool> Launcher<'a, OBSERVED> for RunAhead<'a, OnDevice<'a, OBSERVED>> {
    fn launch(&mut self, launch: impl FnOnce(&mut OnDevice<'a, OBSERVED>) -> Result<()>) -> Result<()> {
        self.launch(launch)
    }

    fn report_wait(&self) {
        if let Some(reason) = self.outcome() {
            let (cause, variable) = (reason.map(|it| it.cause), reason.map(|it| it.variable).unwrap_or_default());
            let (device, caller) = (self.inner.mover.device.number(), *self.inner.caller);
            events::emit(|| Event::Waited { device, caller, cause, variable });
        }
    }
}

impl Workspace {
    /// Carries a construct out, and aborts if it fails. `OBSERVED` sends events.
    ///
    /// Gives false, having done nothing, if some items overlap and `items` cannot enclose them.
    #[inline(always)]
    pub fn run<const OBSERVED: bool>(
        &mut self,
        device: &'static Device,
        work: &Work<impl Launch>,
        items: impl Items,
    ) -> bool {
        self.run_on::<OBSERVED, _, _>(device, work, items, |backend| backend)
    }

    /// The same for a device whose tracker is complete. The construct may leave its work queued.
    #[inline(never)]
    pub fn run_ahead<const OBSERVED: bool>(&mut self, device: &'static Device, work: &Work, items: impl Items) -> bool {
        let (caller, mut facts) = (self.caller, None);
        if let Work::Target(launch) = work {
            let kernel = self.kernels.find(device, launch.region).unwrap_or_else(|error| error.abort(caller));
            facts = Some(KernelFacts {
                launched: Launched { kernel: kernel.name, site: caller.site },
                wait: kernel
                    .calls_host
                    .then_some(Wait::HostCall)
                    .or(kernel.has_replicas.then_some(Wait::SharedVariable)),
                is_serial: launch.geometry.requested_teams() == 1,
            });
        }
        let (shared, shares_memory) = (&device.tracker().shared, device.rules().sharing != Sharing::Separate);
        self.run_on::<OBSERVED, _, _>(device, work, items, |backend| {
            RunAhead::new(backend, shared, facts, shares_memory)
        })
    }

    #[inline(always)]
    fn run_on<'a, const OBSERVED: bool, I: Items, B: Backend<I> + Launcher<'a, OBSERVED>>(
        &'a mut self,
        device: &'static Device,
        work: &Work<impl Launch>,
        items: I,
        wrap: impl FnOnce(OnDevice<'a, OBSERVED>) -> B,
    ) -> bool {
        let Self { caller, fault_context, arena, plan, transfers, kernels, .. } = self;
        let (caller, kind) = (&*caller, work.kind());
        if OBSERVED {
            let items = &items.to_list();
            events::emit(|| Event::ConstructBegan { device: device.number(), caller: *caller, kind, items });
        }
        let mover = Mover { device, state: transfers, arena: *arena, is_deferred: caller.nowait };
        let backend = wrap(OnDevice { mover, caller });
        let mut construct = Construct(Planner::new(device.table(), plan, items, backend, device.rules()));
        fault_context.set_items(Some(&construct.0.items));
        // The kernel that a failure of the device is put down to.
        let mut suspect = None;
        let outcome = match work {
            Work::Data(ConstructKind::EnterData) => construct.enter_data(),
            Work::Data(ConstructKind::ExitData) => construct.exit_data(),
            Work::Data(_) => construct.update(),
            Work::Target(launch) => {
                let kernel = kernels.find(device, launch.region()).unwrap_or_else(|error| error.abort(*caller));
                construct.target(
                    #[inline(always)]
                    |backend, plan, items| {
                        fault_context.set_kernel(Some(kernel));
                        let queued = backend.launch(
                            #[inline(always)]
                            |backend| match OBSERVED || kernel.has_replicas {
                                true => launch_alone(backend, kernel, launch.decoded(), plan, items),
                                false => queue_kernel(&mut backend.mover, kernel, launch, &mut plan.arguments),
                            },
                        );
                        fault_context.set_kernel(None);
                        // The fault of a kernel that is still queued surfaces in whatever call comes next.
                        if queued.is_err() || !backend.is_idle() {
                            suspect = Some(kernel);
                        }
                        queued
                    },
                )
            }
        };
        fault_context.set_items(None);
        if let Err(stop) = outcome {
            let Stop::Failed(mut error) = stop else { return false };
            let Planner { view, plan, items, .. } = &mut construct.0;
            view.release();
            if let Some(kernel) = suspect {
                error = fault::blame(error, kernel, &plan.references, Some(items));
            }
            error.abort(*caller);
        }
        if OBSERVED {
            construct.0.view.release();
            construct.0.memory.report_wait();
        }
        drop(construct);
        if OBSERVED {
            events::emit(|| Event::ConstructEnded { device: device.number(), caller: *caller, kind });
        }
        true
    }
}

#[inline(always)]
fn queue_kernel(mover: &mut Mover<'_>, kernel: &Kernel, launch: &impl Launch, arguments: &mut [u64]) -> Result<()> {
    let is_first = launch.environment() == EnvironmentArgument::First
        || launch.environment() == EnvironmentArgument::ByImage && !kernel.conventions.in_container;
    arguments[0] = 0;
    let arguments = &mut arguments[usize::from(!is_first)..];
    let count = arguments.len();
    let environment =
        if launch.environment() == EnvironmentArgument::Last { count as i32 } else { is_first.into() } - 1;
    // SAFETY: the arguments are the compiler's, translated, and their mappings are pinned until the wait.
    unsafe {
        mover.device.driver().launch(
            kernel.handle,
            arguments,
            count,
            environment,
            &launch.geometry(),
            &mut mover.state.queue,
        )
    }
}

/// For a kernel that needs the queue to be idle before and after it.
#[inline(never)]
fn launch_alone<const OBSERVED: bool>(
    OnDevice { mover, caller }: &mut OnDevice<'_, OBSERVED>,
    kernel: &Kernel,
    launch: DecodedLaunch,
    Plan { arguments, references, .. }: &mut Plan,
    items: &dyn Items,
) -> Result<()> {
    let exchange = |mover: &mut Mover<'_>| match kernel.has_replicas {
        true => mover.wait().and_then(|()| mover.device.exchange_replicas(launch.region)),
        false => Ok(()),
    };
    exchange(mover)?;
    let mut queue = |mover: &mut Mover<'_>| queue_kernel(mover, kernel, &launch, arguments);
    match OBSERVED {
        true => trace::launch(mover, **caller, kernel, &launch.geometry, references, &items.to_list(), &mut queue)?,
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
        let Workspace { arena, plan, transfers, kernels, .. } = workspace;
        let kernel = kernels.find(device, region)?;
        device.finish_backlog();
        plan.clear();
        plan.arguments.extend(packed.chunks(size_of::<u64>()).map(|chunk| {
            let mut word = [0; size_of::<u64>()];
            word[..chunk.len()].copy_from_slice(chunk);
            u64::from_ne_bytes(word)
        }));
        let arguments = &mut plan.arguments[1..];
        let mover = &mut Mover { device, state: transfers, arena: *arena, is_deferred: false };
        // SAFETY: the arguments are a copy of `packed`, which holds the kernel's parameters.
        let mut queue = |mover: &mut Mover<'_>| unsafe {
            device.driver().launch(kernel.handle, arguments, packed.len(), -1, geometry, &mut mover.state.queue)
        };
        let launched = trace::launch(mover, caller, kernel, geometry, &plan.references, &[], &mut queue);
        launched.map_err(|error| fault::blame(error, kernel, &[], None))
    })
}
