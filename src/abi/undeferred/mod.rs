//! Runs a CPU device's `nowait` loops at once, on the thread that meets them, while that thread only waits for them.
//!
//! A thread in `taskwait` spins, and so do libomp's helpers while a chain of tasks is pending. That costs a GPU
//! nothing, but a CPU device loses those cores. OpenMP lets any task run undeferred, but libomp decides that before
//! this runtime is called. So a binary's calls that make, submit and wait for tasks are redirected here.
//!
//! Only a construct that is known to be a `distribute` loop or a transfer runs undeferred, since no program can expect
//! those to wait for the host. It stays deferred if the host has work of its own to do meanwhile.

mod overlap;

use crate::{
    abi::{
        device_clause,
        libomp::{self, CHECKED, Dependences, TaskEntry, call},
        ompt, plt,
    },
    base::SETTINGS,
    device::Binary,
};
use omptarget_ffi::{ident_t, kmp_task};
use omptarget_support::host;
use overlap::Overlap;
use std::{
    cell::{Cell, RefCell},
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

#[derive(Default)]
struct Thread {
    overlap: RefCell<Overlap>,
    /// Set while the host runs its own code within a batch.
    host_since: Cell<Option<Instant>>,
    /// The address of the target task that is about to be submitted.
    new_task: Cell<usize>,
    /// Whether the running task has met a loop or a transfer.
    has_run_loop_or_transfer: Cell<bool>,
}

thread_local! {
    static THREAD: Thread = Thread::default();
}

impl Thread {
    /// `None` outside a batch.
    fn end_host_work(&self) -> Option<Instant> {
        let (since, now) = (self.host_since.take()?, Instant::now());
        self.overlap.borrow_mut().add_host_time(now - since);
        Some(now)
    }

    fn end_construct_time(&self, began: Instant) -> Instant {
        let now = Instant::now();
        self.overlap.borrow_mut().add_construct_time(now - began);
        now
    }

    fn submit(&self, task: *mut kmp_task, call: impl FnOnce() -> Option<i32>) -> i32 {
        if self.new_task.take() != task as usize {
            self.host_since.get().inspect(|_| self.overlap.borrow_mut().add_host_task());
            return call().expect(CHECKED);
        }
        let (began, status) = (Instant::now(), call().expect(CHECKED));
        self.host_since.set(Some(self.end_construct_time(began)));
        status
    }

    fn runs_undeferred(&self, function: usize, device: i64) -> bool {
        let is_cpu = || device_clause::ready(device).is_some_and(|device| device.properties().uses_host_cores);
        let is_possible = || is_cpu() && !ompt::is_listening();
        if let Some(now) = self.end_host_work()
            && self.overlap.borrow().is_running_ahead()
            && is_possible()
        {
            let have_finished = wait_for_tasks();
            self.overlap.borrow_mut().end_wait(have_finished);
            self.end_construct_time(now);
        }
        let is_known = || slot_of(function).is_some_and(|slot| slot.load(Relaxed) != 0);
        let is_undeferred = self.overlap.borrow().allows_undeferred() && is_known() && is_possible();
        if !is_undeferred {
            self.overlap.borrow_mut().defer();
        }
        is_undeferred
    }
}

/// The target tasks of all threads, and the loops and transfers that are running.
static MADE: AtomicUsize = AtomicUsize::new(0);
static FINISHED: AtomicUsize = AtomicUsize::new(0);
static RUNNING_LOOPS: AtomicUsize = AtomicUsize::new(0);

/// For a forked child, in which the parent's tasks never finish.
pub fn forget_other_threads() {
    [&MADE, &FINISHED, &RUNNING_LOOPS].into_iter().for_each(|count| count.store(0, Relaxed));
}

/// Sleeps until as many tasks have finished as have been made. Returns false if they stall: they may wait for this
/// thread.
fn wait_for_tasks() -> bool {
    const POLL_INTERVAL: Duration = Duration::from_micros(200);
    const STALL: Duration = Duration::from_millis(20);
    const STALL_IN_LOOP: Duration = Duration::from_secs(10);
    let (made, mut finished, mut since) = (MADE.load(Relaxed), 0, Instant::now());
    while finished < made {
        let before = mem::replace(&mut finished, FINISHED.load(Relaxed));
        if finished != before {
            since = Instant::now();
        } else if since.elapsed() > if RUNNING_LOOPS.load(Relaxed) > 0 { STALL_IN_LOOP } else { STALL } {
            return false;
        }
        // Sleep after the last task too, since libomp has yet to release its dependences.
        thread::sleep(POLL_INTERVAL);
    }
    true
}

/// The functions of the tasks that have turned out to be loops or transfers, as an open hash table.
static LOOP_TASKS: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; _];

/// The slot that has the function, or the free one that would get it.
fn slot_of(function: usize) -> Option<&'static AtomicUsize> {
    const MAX_PROBES: usize = 16;
    let mut places = (0..MAX_PROBES).map(|probe| &LOOP_TASKS[(function / 16 + probe) % LOOP_TASKS.len()]);
    places.find(|slot| [0, function].contains(&slot.load(Relaxed)))
}

/// For when a library closes, since another may come to lie in its place.
pub fn forget_tasks() {
    LOOP_TASKS.iter().filter(|slot| slot.load(Relaxed) != 0).for_each(|slot| slot.store(0, Relaxed));
}

/// Runs a `nowait` construct that is a `distribute` loop or a transfer.
#[inline]
pub fn loop_or_transfer<T>(construct: impl FnOnce() -> T) -> T {
    THREAD.with(|thread| thread.has_run_loop_or_transfer.set(true));
    RUNNING_LOOPS.fetch_add(1, Relaxed);
    let result = construct();
    RUNNING_LOOPS.fetch_sub(1, Relaxed);
    result
}

pub fn applies_to(binary: &Binary) -> bool {
    binary.images.iter().any(|image| image.machine == host::ELF_MACHINE) && !SETTINGS.sets_helper_threads
}

/// Call it from the binary's constructor.
pub fn intercept(binary: &Binary) {
    if applies_to(binary) {
        let calls = [
            (c"__kmpc_omp_target_task_alloc", allocate_task as _),
            (c"__kmpc_omp_task", submit as _),
            (c"__kmpc_omp_task_with_deps", submit_with_dependences as _),
            (c"__kmpc_omp_taskwait", taskwait as _),
        ];
        // SAFETY: each function takes and gives what libomp's does, and no other thread runs the binary's code yet.
        unsafe { plt::redirect(binary.descriptor, &calls, libomp::has_task_functions) }
    }
}

// Each of the four functions that stand in for libomp's has the safety contract of the one that it calls.

pub unsafe extern "C" fn allocate_task(
    location: *const ident_t,
    thread: i32,
    flags: i32,
    size: usize,
    shared_size: usize,
    function: TaskEntry,
    device: i64,
) -> *mut kmp_task {
    let is_undeferred = THREAD.with(|this| this.runs_undeferred(function as usize, device));
    MADE.fetch_add(1, Relaxed);
    // SAFETY: the arguments pass unchanged to the function that they are meant for. A target task has no priority, so
    // that field is free.
    unsafe {
        let task = match is_undeferred {
            // Outside a parallel region libomp runs an ordinary task at once. Inside, the team's threads run it.
            true => call!(__kmpc_omp_task_alloc(location, thread, flags, size, shared_size, run_task)),
            false => {
                call!(__kmpc_omp_target_task_alloc(location, thread, flags, size, shared_size, run_task, device))
            }
        };
        let task = task.expect(CHECKED);
        (*task).priority = function as _;
        THREAD.with(|this| this.new_task.set(task as usize));
        task
    }
}

/// # Safety
/// The task came from `allocate_task`.
unsafe extern "C" fn run_task(thread: i32, task: *mut kmp_task) -> i32 {
    // SAFETY: `allocate_task` left the task's own function there.
    let function = unsafe { mem::transmute::<*mut libc::c_void, TaskEntry>((*task).priority) };
    THREAD.with(|this| {
        this.has_run_loop_or_transfer.set(false);
        // SAFETY: it gets the arguments that libomp would have given it.
        let status = unsafe { function(thread, task) };
        if let Some(slot) = slot_of(function as usize).filter(|_| this.has_run_loop_or_transfer.get()) {
            // If another function has taken the slot since, this one gets its own next time.
            let _ = slot.compare_exchange(0, function as usize, Relaxed, Relaxed);
        }
        FINISHED.fetch_add(1, Relaxed);
        status
    })
}

unsafe extern "C" fn submit(location: *const ident_t, thread: i32, task: *mut kmp_task) -> i32 {
    // SAFETY: the arguments pass unchanged to the function that they are meant for.
    THREAD.with(|this| this.submit(task, || unsafe { call!(__kmpc_omp_task(location, thread, task)) }))
}

unsafe extern "C" fn submit_with_dependences(
    location: *const ident_t,
    thread: i32,
    task: *mut kmp_task,
    count: i32,
    list: Dependences,
    other_count: i32,
    others: Dependences,
) -> i32 {
    // SAFETY: the arguments pass unchanged to the function that they are meant for.
    let call = || unsafe { call!(__kmpc_omp_task_with_deps(location, thread, task, count, list, other_count, others)) };
    THREAD.with(|this| this.submit(task, call))
}

unsafe extern "C" fn taskwait(location: *const ident_t, thread: i32) -> i32 {
    THREAD.with(|this| {
        // SAFETY: the arguments pass unchanged to the function that they are meant for.
        let (began, status) = (this.end_host_work(), unsafe { call!(__kmpc_omp_taskwait(location, thread)) });
        if let Some(began) = began {
            this.end_construct_time(began);
            this.overlap.borrow_mut().end_batch();
        }
        status.expect(CHECKED)
    })
}
