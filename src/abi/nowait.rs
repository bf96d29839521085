//! `nowait`. libomp has deferred the construct already, and runs it as a task on one of its hidden helper threads.
//!
//! It stays there, as long as another helper is left for other tasks. Moving it to one of the runtime's threads costs
//! far more than a small kernel: libomp then puts the task back in its queue, wakes its helpers and polls.

use super::{
    construct,
    decode::{Clauses, RawClauses},
    libomp, ompt, undeferred,
};
use crate::{
    base::stack,
    device::Device,
    events::{self, Caller},
    exec::{DecodedLaunch, Launch, Work, Workspace},
    map::MapType,
};
use omptarget_support::thread_pool::{Completion, ThreadPool};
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
static THREADS: ThreadPool = ThreadPool::new("omptarget-task", 64);

/// A CPU device copies this much sooner than another thread could take it over.
const LARGEST_KEPT: usize = 64 << 10;

/// A region that took less than this last time is over before another thread could have taken it.
const BRIEF: Duration = Duration::from_micros(30);

/// By the kernel's key, whether its region was brief last time.
static WAS_BRIEF: [AtomicBool; 1024] = [const { AtomicBool::new(false) }; 1024];

/// The helper threads that are in a construct.
static BUSY_HELPERS: AtomicI32 = AtomicI32::new(0);

/// Runs a construct on this thread if it may block there, and else hands it to another.
///
/// # Safety
/// The clauses and the work are what a compiler has passed.
#[inline(never)]
pub unsafe fn start(caller: Caller, device: &'static Device, work: &Work, raw: &RawClauses, is_loop_or_transfer: bool) {
    let helpers = libomp::helpers_with_this_thread();
    let stays = match helpers {
        Some(helpers) => BUSY_HELPERS.fetch_add(1, Ordering::Relaxed) + 1 < helpers,
        // One of the program's own threads is as good for a CPU's work as any other.
        None => device.properties().uses_host_cores,
    };
    // SAFETY: the clauses and the work are a compiler's.
    let run = || unsafe {
        match stays {
            true => construct::run(caller, device, *work, raw),
            false => Workspace::with(caller, |workspace| construct::run_decoded(workspace, device, work, raw, true)),
        }
    };
    if is_loop_or_transfer {
        undeferred::loop_or_transfer(run)
    } else {
        run()
    }
    if helpers.is_some() {
        BUSY_HELPERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// In a forked child.
pub fn forget_other_threads() {
    BUSY_HELPERS.store(0, Ordering::Relaxed);
}

fn was_brief(launch: &DecodedLaunch) -> &'static AtomicBool {
    &WAS_BRIEF[launch.region() % WAS_BRIEF.len()]
}

fn run_timed(workspace: &mut Workspace, device: &'static Device, work: &Work, clauses: &mut Clauses) {
    let began = Instant::now();
    construct::run_list(workspace, device, work, clauses);
    if let Work::Target(launch) = work {
        was_brief(launch).store(began.elapsed() < BRIEF, Ordering::Relaxed);
    }
}

/// Runs a decoded construct on another thread, unless it is too short to be worth moving.
#[cold]
pub fn run(workspace: &mut Workspace, device: &'static Device, work: &Work, clauses: &mut Clauses) {
    let seems_brief = matches!(work, Work::Target(launch) if was_brief(launch).load(Ordering::Relaxed));
    if seems_brief || !hand_off(workspace.caller, device, *work, clauses) {
        run_timed(workspace, device, work, clauses);
    }
}

struct Pending {
    completion: Arc<Completion>,
    since: Instant,
}

/// Returns false if the calling thread is to do the work itself.
fn hand_off(caller: Caller, device: &'static Device, work: Work, clauses: &Clauses) -> bool {
    // The task holds the originals of private items, and libomp would run their destructors now and after each poll.
    let has_private_items = clauses.items.iter().any(|item| item.kind.contains(MapType::PRIVATE));
    if has_private_items || ompt::is_listening() {
        return false;
    }
    let is_small =
        || clauses.items.iter().try_fold(LARGEST_KEPT, |room, item| room.checked_sub(item.size.max(64))).is_some();
    if matches!(work, Work::Data(_))
        && (device.properties().uses_host_cores && is_small() || clauses.asks_for_addresses())
    {
        return false;
    }
    let Some(handle) = libomp::async_handle() else { return false };
    let mut clauses = clauses.clone();
    let call = events::is_active().then(|| stack::return_address_of(caller.site)).flatten();
    let job = move || {
        Workspace::with(caller, |workspace| {
            stack::on_behalf_of(call, || run_timed(workspace, device, &work, &mut clauses))
        })
    };
    let Ok(completion) = THREADS.spawn(Box::new(job)) else { return false };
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
    let pause = (pending.since.elapsed() / 16).clamp(Duration::from_micros(20), Duration::from_millis(1));
    if pending.completion.is_done() || pending.completion.wait_for(pause) {
        // SAFETY: it came from a box, and the handle no longer leads to it.
        drop(unsafe { Box::from_raw(std::mem::replace(handle, ptr::null_mut()).cast::<Pending>()) });
    }
}
