//! `nowait`. libomp has deferred the construct already, and runs it as a task on one of its hidden helper threads.
//!
//! It stays there, as long as another helper is left for other tasks. Moving it to one of the runtime's threads costs
//! far more than a small kernel: libomp then puts the task back in its queue, wakes its helpers and polls.

use super::{
    construct::{self, Work},
    workspace::Workspace,
};
use crate::{
    abi::undeferred,
    abi::{decode::Launch, libomp},
    base::source::stack,
    device::{Device, Target, device_table},
    events,
    map::MapType,
};
use omptarget_support::crew::{Completion, Crew};
use std::{
    ffi::c_void,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI32, Ordering},
    },
    time::{Duration, Instant},
};

/// Twice what a GPU runs at once. Further constructs wait their turn.
static CREW: Crew = Crew::new("omptarget-task", 64);

/// A CPU device copies this much sooner than another thread could take it over.
const LARGEST_KEPT: usize = 64 << 10;

/// A region that took less than this last time is over before another thread could have taken it.
const BRIEF: Duration = Duration::from_micros(30);

/// By the kernel's key, whether its region was brief last time.
static WAS_BRIEF: [AtomicBool; 1024] = [const { AtomicBool::new(false) }; 1024];

/// The helper threads that are in a construct.
static BUSY_HELPERS: AtomicI32 = AtomicI32::new(0);

/// Runs `construct` and tells it whether this thread can be spared until it has finished.
#[inline(always)]
pub fn on_this_thread<T>(device: i64, is_loop_or_transfer: bool, construct: impl FnOnce(bool) -> T) -> T {
    let construct =
        |stays| if is_loop_or_transfer { undeferred::plain_work(|| construct(stays)) } else { construct(stays) };
    let Some(helpers) = libomp::helpers_with_this_thread() else {
        // One of the program's own threads is as good for a CPU's work as any other.
        let is_cpu = |target: Target<&Device>| matches!(target, Target::Device(device) if device.properties.is_cpu());
        return construct(device_table::for_construct(device).is_ok_and(is_cpu));
    };
    let result = construct(BUSY_HELPERS.fetch_add(1, Ordering::Relaxed) + 1 < helpers);
    BUSY_HELPERS.fetch_sub(1, Ordering::Relaxed);
    result
}

fn was_brief(launch: &Launch) -> &'static AtomicBool {
    &WAS_BRIEF[launch.region % WAS_BRIEF.len()]
}

#[inline(never)]
fn carry_out_timed(device: &'static Device, workspace: &mut Workspace, work: Work<&Launch>) {
    let began = Instant::now();
    construct::carry_out(device, workspace, work);
    if let Work::Target(launch) = work {
        was_brief(launch).store(began.elapsed() < BRIEF, Ordering::Relaxed);
    }
}

/// Runs a decoded construct whose thread cannot well be spared, here or on another thread.
#[cold]
pub fn run(device: &'static Device, workspace: &mut Workspace, work: Work<&Launch>) {
    let seems_brief = matches!(work, Work::Target(launch) if was_brief(launch).load(Ordering::Relaxed));
    if seems_brief || !hand_off(device, workspace, work) {
        carry_out_timed(device, workspace, work);
    }
}

struct Pending {
    completion: Arc<Completion>,
    since: Instant,
}

/// Gives false if the calling thread is to do the work itself.
fn hand_off(device: &'static Device, workspace: &Workspace, work: Work<&Launch>) -> bool {
    let clauses = &workspace.clauses;
    // The task holds the originals of private items, and libomp would run their destructors now and after each poll.
    let has_private_items = clauses.items.iter().any(|item| item.kind.contains(MapType::PRIVATE));
    if has_private_items || events::ompt::is_listening() {
        return false;
    }
    let is_small =
        || clauses.items.iter().try_fold(LARGEST_KEPT, |room, item| room.checked_sub(item.size.max(64))).is_some();
    let work = match work {
        Work::Data(_) if device.properties.is_cpu() && is_small() || clauses.asks_for_addresses() => return false,
        Work::Data(kind) => Work::Data(kind),
        Work::Target(launch) => Work::Target(*launch),
    };
    let Some(handle) = libomp::async_handle() else { return false };
    let (caller, clauses) = (workspace.caller, clauses.clone());
    let call = events::is_active().then(|| caller.site.return_address()).flatten();
    let job = move || {
        let work = match &work {
            Work::Data(kind) => Work::Data(*kind),
            Work::Target(launch) => Work::Target(launch),
        };
        Workspace::with(caller, |workspace| {
            workspace.clauses = clauses;
            stack::on_behalf_of(call, || carry_out_timed(device, workspace, work));
        })
    };
    let Ok(completion) = CREW.spawn(Box::new(job)) else { return false };
    // SAFETY: the place is the current task's, and libomp hands what it holds to `poll`.
    unsafe { *handle = Box::into_raw(Box::new(Pending { completion, since: Instant::now() })).cast() };
    true
}

/// Sets the handle to null once its construct has finished.
///
/// # Safety
/// `handle` is null or came from `hand_off`.
pub unsafe fn poll(handle: &mut *mut c_void) {
    // SAFETY: `hand_off` left a box there, which only this function frees.
    let Some(pending) = (unsafe { handle.cast::<Pending>().as_ref() }) else { return };
    // libomp asks again at once. A short sleep, in proportion to the wait so far, leaves the cores to the kernels.
    let nap = (pending.since.elapsed() / 16).clamp(Duration::from_micros(20), Duration::from_millis(1));
    if pending.completion.is_done() || pending.completion.wait_for(nap) {
        // SAFETY: it came from a box, and the handle no longer leads to it.
        drop(unsafe { Box::from_raw(std::mem::replace(handle, ptr::null_mut()).cast::<Pending>()) });
    }
}
