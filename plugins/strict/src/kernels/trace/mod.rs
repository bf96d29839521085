//! Runs a launch on an instrumented copy of its code, which finds bad reads and races.
//!
//! Every access is compared with the bounds of what is known to be safe for its instruction. Only a sample is recorded
//! for races: the first few runs of each instruction in each team and thread, so rare paths are covered as well as hot
//! ones.

mod accesses;
mod filter;
mod races;
mod site;
mod translator;

pub use translator::Translator;

use crate::images;
use filter::{AFTER, Filter, Probe};
use omptarget_cpu::{Observer, RegionKind, RunMember, Synchronisation};
use omptarget_sdk::support::lock::Lock;
use omptarget_strict::{Limits, Violation};
use races::{MemberId, Races};
use std::{cell::Cell, ops::Range, ptr};

/// Later teams and threads run the image's own code.
const MAX_MEMBERS: usize = 1 << 14;

/// One traced launch.
struct Trace {
    number: u64,
    /// The variables of the kernel's image.
    data: Range<usize>,
    looks_for_races: bool,
    state: Lock<State>,
}

struct State {
    races: Races,
    recorded_accesses: usize,
    /// Bytes of `declare target` variables that the kernel should not read.
    stale: Vec<Range<usize>>,
    violations: Vec<Violation>,
    limits: Limits,
}

/// The part of a member's stack that the members of its region can share.
struct SharedStack<'a> {
    owner: MemberId,
    bytes: Range<usize>,
    outer: Option<&'a SharedStack<'a>>,
}

/// A team or thread that is running instrumented code.
struct Running<'a> {
    trace: &'a Trace,
    id: MemberId,
    /// It is one of the first two of its region, as are the members around it. More of its accesses are recorded.
    is_leading: bool,
    /// Whom its accesses count for. In a reduction that is its parent, or nobody.
    acting_for: Cell<Option<MemberId>>,
    /// In the frame of `run_as`, and so above every frame of the member, whatever is inlined.
    stack_top: Cell<usize>,
    shared_stack: Option<&'a SharedStack<'a>>,
    filter: Box<Filter>,
}

thread_local! {
    static RUNNING: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

fn with_running<T>(work: impl FnOnce(&Running<'_>) -> T) -> Option<T> {
    // SAFETY: the pointer is null or this thread's member, which `run_as` replaces before the member is dropped.
    unsafe { RUNNING.get().cast::<Running<'_>>().as_ref() }.map(work)
}

fn run_as(member: Option<&Running<'_>>, work: impl FnOnce()) {
    let outer = RUNNING.replace(member.map_or(ptr::null(), ptr::from_ref).cast());
    match member {
        Some(member) => {
            member.stack_top.set(std::hint::black_box(&raw const outer) as usize);
            member.filter.apply(work)
        }
        None => work(),
    }
    RUNNING.set(outer);
}

/// An address below the caller's frame.
#[inline(never)]
fn stack_pointer() -> usize {
    let local = 0_u8;
    std::hint::black_box(&raw const local) as usize
}

/// Traces the kernel that `launch` runs. `number` tells launches apart.
pub fn run(
    number: u64,
    data: Range<usize>,
    looks_for_races: bool,
    stale: Vec<Range<usize>>,
    launch: impl FnOnce(),
) -> (Vec<Violation>, Limits) {
    let state =
        State { races: Races::new(), recorded_accesses: 0, stale, violations: Vec::new(), limits: Limits::empty() };
    let trace = Trace { number, data, looks_for_races, state: Lock::new(state) };
    run_as(Some(&Running::new(&trace, MemberId::ROOT, true, None)), launch);
    let State { violations, limits, .. } = trace.state.into_inner();
    (violations, limits)
}

/// The violations so far of the launch that this thread has faulted in.
pub fn take_violations() -> Vec<Violation> {
    let take = |running: &Running<'_>| running.trace.state.try_lock().map(|mut state| state.violations.split_off(0));
    with_running(take).flatten().unwrap_or_default()
}

impl<'a> Running<'a> {
    fn new(trace: &'a Trace, id: MemberId, is_leading: bool, shared_stack: Option<&'a SharedStack<'a>>) -> Self {
        let acting_for = Cell::new(Some(id));
        Self { trace, id, is_leading, acting_for, stack_top: Cell::new(0), shared_stack, filter: Filter::new() }
    }

    fn fork(&self, kind: RegionKind, function: usize, run: &mut dyn FnMut(RunMember<'_>)) {
        let (trace, is_leading) = (self.trace, self.is_leading);
        let region = trace.state.lock().races.fork(self.id, kind);
        let shared =
            SharedStack { owner: self.id, bytes: stack_pointer()..self.stack_top.get(), outer: self.shared_stack };
        let copy = trace.copy_of(function);
        run(&|number, call| {
            let id = {
                let mut state = trace.state.lock();
                let has_room = state.races.member_count() < MAX_MEMBERS;
                if !has_room {
                    state.limits |= Limits::ACCESSES;
                    state.races.assume_synchronised(shared.owner);
                }
                has_room.then(|| state.races.join(region))
            };
            match id {
                Some(id) => {
                    let member = Running::new(trace, id, is_leading && number < 2, Some(&shared));
                    run_as(Some(&member), || call(copy));
                }
                None => run_as(None, || call(function)),
            }
        });
    }

    fn synchronise(&self, how: Synchronisation) {
        let races = &mut self.trace.state.lock().races;
        match how {
            Synchronisation::Barrier => {
                races.pass_barrier(self.id);
                self.filter.clear();
            }
            Synchronisation::Fence => races.synchronise(self.id),
            Synchronisation::BeginReduction { spans_teams } => {
                self.acting_for.set((!spans_teams).then(|| races.parent(self.id)));
            }
            Synchronisation::EndReduction => self.acting_for.set(Some(self.id)),
        }
    }

    /// Where an indirect jump or call is to go.
    fn look_up(&self, target: usize) -> usize {
        let lookups_left = &self.filter.lookups_left;
        lookups_left.update(|left| left - 1);
        if lookups_left.get() == 0 {
            let mut state = self.trace.state.lock();
            state.limits |= Limits::ACCESSES;
            state.races.assume_synchronised(self.id);
        }
        self.trace.copy_of(target)
    }
}

impl Trace {
    /// The address itself, if it is in no image or cannot be translated.
    fn copy_of(&self, address: usize) -> usize {
        images::copy_of(address).unwrap_or_else(|| {
            self.state.lock().limits |= Limits::UNTRACEABLE;
            address
        })
    }
}

/// # Safety
/// `probe` is 0 or the address of a `Probe`, perhaps plus `AFTER`. Unless it is 0, the thread accesses `address`.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
unsafe extern "C" fn on_call(address: usize, probe: usize) -> usize {
    // SAFETY: a translator keeps its probes as long as the code that passes them.
    let (is_after, probe) = (probe & AFTER != 0, unsafe { ((probe & !AFTER) as *const Probe).as_ref() });
    let handle = |running: &Running<'_>| match probe {
        Some(probe) => {
            running.access(probe, address, is_after);
            address
        }
        None => running.look_up(address),
    };
    with_running(handle).unwrap_or(address)
}

pub struct Tracer;

impl Observer for Tracer {
    fn is_observing(&self) -> bool {
        !RUNNING.get().is_null()
    }

    fn fork(&self, kind: RegionKind, function: usize, run: &mut dyn FnMut(RunMember<'_>)) {
        if with_running(|running| running.fork(kind, function, run)).is_none() {
            run(&|_, call| call(function));
        }
    }

    fn substitute(&self, function: usize) -> usize {
        with_running(|running| running.trace.copy_of(function)).unwrap_or(function)
    }

    fn synchronise(&self, how: Synchronisation) {
        with_running(|running| running.synchronise(how));
    }
}
