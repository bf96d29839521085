//! Catches the host reading its old copy of what a kernel has changed.
//!
//! While the main thread is outside the runtime, the pages of such copies are closed to it. An access to one faults,
//! is compared with the device's bytes, and is then single-stepped. Whatever could make that go wrong, or cost too
//! much, ends the watch until the next construct.

mod context;
mod dispatch;
mod pages;

use crate::{
    checker::Checker,
    issue::{Issue, Limit},
    signals::{self, Frames, bit},
    tracker::{HostAccess, StaleRead, Tracker, this_thread},
};
use context::Context;
use dispatch::Effect;
use omptarget_sdk::support::{
    lock::{Backoff, Lock},
    objects,
};
use omptarget_strict::{
    TimeBudget,
    pages::{page_at, page_size, pages_of},
};
pub use pages::DENY;
use std::{
    ffi::c_void,
    fs,
    ops::Range,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

/// Costs are counted at fixed prices, so that a busy machine does not change what a short run finds.
const STEP: Duration = Duration::from_micros(10);
const SYSTEM_CALL: Duration = Duration::from_micros(4);
const PREPARATION: Duration = Duration::from_micros(40);
const READING_MAPS: Duration = Duration::from_micros(250);
const EACH_PAGE: Duration = Duration::from_nanos(20);
const FIRST_ALLOWANCE: Duration = Duration::from_millis(50);
/// For each of a kernel's first launches, which may come when a loop has used up the rest.
const KERNEL_ALLOWANCE: Duration = Duration::from_millis(2);
const SHARE_OF_RUN: u32 = 20;
/// The system and the C library keep a thread's own data within this distance of its descriptor.
const THREAD_DATA_BYTES: usize = 4096;

/// Nothing is watched, and nothing is known of the program's signal handlers.
const OFF: u8 = 0;
/// The main thread is in the runtime, or in a handler here.
const OPEN: u8 = 1;
const CLOSED: u8 = 2;
/// Open for one instruction.
const STEPPING: u8 = 3;
/// Open until a `SIGTRAP` comes. One is left pending while the C library blocks all signals to start a thread.
const SUSPENDED: u8 = 4;

static STATE: AtomicU8 = AtomicU8::new(OFF);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
/// The pages have all been given up, and the tracker has not heard of it.
static WAS_ENDED: AtomicBool = AtomicBool::new(false);
static IS_UNAVAILABLE: AtomicBool = AtomicBool::new(false);
static HAS_MISSED: AtomicBool = AtomicBool::new(false);
static HAS_REPORTED_MISS: AtomicBool = AtomicBool::new(false);
/// Since the pages were closed, only the runtime's own code has faulted. So it has not returned yet.
static IS_LEAVING_RUNTIME: AtomicBool = AtomicBool::new(false);
/// A read that could not be reported at once, since it may have been inside `malloc`.
static UNREPORTED: Lock<Option<(StaleRead, Frames)>> = Lock::new(None);
static WATCH: OnceLock<Watch> = OnceLock::new();

struct Watch {
    /// No holder of this lock allocates.
    budget: Lock<TimeBudget>,
    /// The core's and the checker's.
    runtime_code: [Range<usize>; 2],
    /// The runtime calls it for its thread-local variables.
    loader: Range<usize>,
    c_library: Range<usize>,
}

fn is_main_thread() -> bool {
    MAIN_THREAD.load(Relaxed) == this_thread()
}

/// `runtime` is an address in the core.
pub fn start(runtime: usize) {
    let span = |code: usize| objects::at(code, |object| object.span()).unwrap_or_default();
    WATCH.get_or_init(|| Watch {
        budget: Lock::new(TimeBudget::new(FIRST_ALLOWANCE, SHARE_OF_RUN)),
        runtime_code: [runtime, start as *const () as usize].map(span),
        loader: span(objects::symbol(c"__tls_get_addr").unwrap_or(0)),
        c_library: span(objects::symbol(c"gnu_get_libc_version").unwrap_or(0)),
    });
    // A debugger would stop at each of the faults.
    let is_debugged = fs::read_to_string("/proc/self/status").is_ok_and(|status| !status.contains("TracerPid:\t0\n"));
    // SAFETY: it has no precondition.
    IS_UNAVAILABLE.store(is_debugged || unsafe { libc::gettid() } as u32 != std::process::id(), Relaxed);
    MAIN_THREAD.store(this_thread(), Relaxed);
    pages::start();
}

impl Watch {
    /// Spends the time if the budget has it.
    fn afford(&self, cost: Duration) -> bool {
        let mut budget = self.budget.lock();
        let is_allowed = budget.allows(cost);
        if is_allowed {
            budget.spend(cost);
        } else {
            HAS_MISSED.store(true, Relaxed);
        }
        is_allowed
    }

    /// What it costs to open and close the pages.
    fn switch_cost(&self) -> Duration {
        if pages::has_key() { Duration::ZERO } else { SYSTEM_CALL * 2 * pages::range_count() as u32 }
    }
}

/// Call it first when an event comes.
pub fn enter_runtime() {
    if !matches!(STATE.load(Relaxed), OFF | OPEN) && is_main_thread() {
        open();
    }
}

fn open() {
    STATE.store(OPEN, Relaxed);
    dispatch::set_intercepting(false);
    pages::set_closed(false);
}

/// Call it last when a construct or a routine has ended.
pub fn leave_runtime(checker: &Checker) {
    let Some(watch) = WATCH.get() else { return };
    report_unreported(checker);
    let has_mappings = watch.update(&mut checker.tracker().lock());
    if HAS_MISSED.load(Relaxed) && !HAS_REPORTED_MISS.swap(true, Relaxed) {
        let is_unavailable = IS_UNAVAILABLE.load(Relaxed) || !pages::can_close();
        checker.report(Issue::Limited(if is_unavailable { Limit::NoHostWatch } else { Limit::HostWatch }));
    }
    if STATE.load(Relaxed) == OFF || !is_main_thread() {
        return;
    }
    // With a key, the pages of a deferred kernel's data may be added while this thread waits.
    let is_needed = pages::range_count() > 0 || has_mappings && pages::has_key();
    let cost = watch.switch_cost();
    if !is_needed || !pages::can_close() || !cost.is_zero() && !watch.afford(cost) {
        return end();
    }
    IS_LEAVING_RUNTIME.store(true, Relaxed);
    if pages::has_key() {
        STATE.store(CLOSED, Relaxed);
        dispatch::set_intercepting(true);
        pages::set_closed(true);
    } else {
        // The handler closes them: its stack is not among them, and no handler of the program's interrupts it.
        STATE.store(SUSPENDED, Relaxed);
        // SAFETY: `dispatch::prepare` has made the signal `on_signal`'s.
        unsafe { std::arch::asm!("int3") };
    }
}

impl Watch {
    /// Adds the pages of what kernels may have changed. Tells whether there are mappings that outlast a construct.
    fn update(&self, tracker: &mut Tracker) -> bool {
        if WAS_ENDED.load(Relaxed) && WAS_ENDED.swap(false, Relaxed) {
            tracker.forget_watches();
        }
        if let new @ 1.. = tracker.take_first_launches() {
            self.budget.lock().grant(KERNEL_ALLOWANCE * new);
        }
        let (has_mappings, has_candidates) = (tracker.has_mappings(), tracker.has_watch_candidates());
        let is_available = !IS_UNAVAILABLE.load(Relaxed) && pages::can_close();
        let is_wanted = has_candidates || has_mappings && pages::has_key();
        if STATE.load(Relaxed) == OFF && is_wanted && is_available && is_main_thread() && self.afford(PREPARATION) {
            context::prepare();
            if dispatch::prepare() {
                STATE.store(OPEN, Relaxed);
            }
        }
        if !has_candidates {
            return has_mappings;
        }
        if STATE.load(Relaxed) == OFF || !is_available {
            HAS_MISSED.store(true, Relaxed);
            return has_mappings;
        }
        let mut plain_memory = None;
        tracker.watch_candidates(
            |cost| self.afford(cost),
            |bytes| {
                let pages = pages_of(&bytes);
                let cost = SYSTEM_CALL + EACH_PAGE * (pages.len() / page_size()) as u32;
                if !self.afford(cost + if plain_memory.is_none() { READING_MAPS } else { Duration::ZERO }) {
                    return None;
                }
                let plain_memory = plain_memory.get_or_insert_with(pages::plain_memory);
                let is_plain = plain_memory.iter().any(|plain| plain.start <= pages.start && pages.end <= plain.end);
                // The system writes to a thread's own data at any time.
                let thread = MAIN_THREAD.load(Relaxed);
                let is_thread_data = pages.start < thread + THREAD_DATA_BYTES && thread - THREAD_DATA_BYTES < pages.end;
                let is_added = is_plain && !is_thread_data && pages::add(pages);
                HAS_MISSED.fetch_or(!is_added, Relaxed);
                Some(is_added)
            },
        );
        // Another thread of the program may have set a handler of its own.
        if plain_memory.is_some() {
            signals::take_over(libc::SIGSEGV);
        }
        has_mappings
    }
}

/// Gives up the pages of a mapping that is no longer watched, except those that it shares with one that is.
pub fn release(tracker: &Tracker, bytes: Range<usize>) {
    let Range { mut start, mut end } = pages_of(&bytes);
    start += if tracker.is_watching(&page_at(start)) { page_size() } else { 0 };
    end -= if tracker.is_watching(&page_at(end - 1)) { page_size() } else { 0 };
    pages::remove(start..end);
}

/// For the main thread, with the pages open.
fn end() {
    STATE.store(OFF, Relaxed);
    if pages::range_count() > 0 {
        pages::remove(0..usize::MAX);
        WAS_ENDED.store(true, Relaxed);
        HAS_MISSED.store(true, Relaxed);
    }
}

pub fn end_program(checker: &Checker) {
    report_unreported(checker);
    if HAS_MISSED.load(Relaxed) && !HAS_REPORTED_MISS.swap(true, Relaxed) {
        checker.report(Issue::Limited(Limit::HostWatch));
    }
    IS_UNAVAILABLE.store(true, Relaxed);
    HAS_REPORTED_MISS.store(true, Relaxed);
    if is_main_thread() {
        end();
    }
}

/// In the child, whose one thread is its main one.
pub fn after_fork() {
    pages::after_fork();
    MAIN_THREAD.store(this_thread(), Relaxed);
    if WATCH.get().is_some_and(|watch| watch.budget.is_locked()) || UNREPORTED.is_locked() {
        IS_UNAVAILABLE.store(true, Relaxed);
    }
    end();
}

fn report_unreported(checker: &Checker) {
    if let Some((read, frames)) = UNREPORTED.try_lock().and_then(|mut unreported| unreported.take()) {
        checker.report(Issue::StaleHostRead { stack: frames.to_vec(), read });
    }
}

/// Handles a signal if the watch has caused it.
///
/// # Safety
/// The arguments are those of a running handler.
pub unsafe fn on_signal(checker: &Checker, signal: i32, info: &libc::siginfo_t, context: *mut c_void) -> bool {
    const SEGV_ACCERR: i32 = 2;
    const SEGV_PKUERR: i32 = 4;
    const SYS_USER_DISPATCH: i32 = 2;
    // SAFETY: by this function's contract. The address is used only for `SIGSEGV`, which has one.
    let (mut context, address) = unsafe { (Context::new(context), info.si_addr() as usize) };
    let state = if is_main_thread() { STATE.load(Relaxed) } else { OFF };
    if state != OFF {
        open();
    }
    let Some(watch) = WATCH.get() else { return false };
    let is_own_fault = || match pages::has_key() {
        true => info.si_code == SEGV_PKUERR && key_of(info) == DENY.load(Relaxed).trailing_zeros() / 2,
        false => info.si_code == SEGV_ACCERR && state != OFF && pages::has_any(&(address..address + 1)),
    };
    let next = match (signal, state) {
        (libc::SIGSEGV, CLOSED | STEPPING) if is_own_fault() => watch.on_fault(checker, address, &mut context),
        // A handler of the program's starts without the key.
        (libc::SIGSEGV, _) if is_own_fault() => state,
        (libc::SIGTRAP, _) if info.si_code == libc::TRAP_TRACE && is_main_thread() => {
            context.set_stepping(false);
            if state == STEPPING { CLOSED } else { state }
        }
        (libc::SIGTRAP, SUSPENDED) if pages::can_close() => CLOSED,
        (libc::SIGTRAP, SUSPENDED) => OFF,
        (libc::SIGSYS, CLOSED | STEPPING) if info.si_code == SYS_USER_DISPATCH => {
            watch.on_system_call(checker, &mut context)
        }
        // A handler of the program's has interrupted `enter_runtime`.
        (libc::SIGSYS, _) if info.si_code == SYS_USER_DISPATCH => {
            context.repeat_system_call();
            state
        }
        _ => {
            if state != OFF {
                // The program's handler may do anything.
                end();
                context.resume_closed(false);
                report_unreported(checker);
            }
            return false;
        }
    };
    if state != OFF {
        // A handler of the program's may have ended the watch while a system call was being made for it.
        if next == OFF || STATE.load(Relaxed) == OFF { end() } else { STATE.store(next, Relaxed) }
    }
    let state = if state == OFF { OFF } else { STATE.load(Relaxed) };
    context.resume_closed(state == CLOSED);
    if is_main_thread() {
        // The calls that close the pages must not be intercepted.
        dispatch::set_intercepting(matches!(state, CLOSED | STEPPING));
    }
    true
}

fn key_of(info: &libc::siginfo_t) -> u32 {
    const SI_PKEY_OFFSET: usize = 32;
    // SAFETY: the offset lies in the structure, where a fault on a key has that key.
    unsafe { *std::ptr::from_ref(info).byte_add(SI_PKEY_OFFSET).cast() }
}

impl Watch {
    /// Gives the state to go on in.
    fn on_fault(&self, checker: &Checker, address: usize, context: &mut Context<'_>) -> u8 {
        let (code, page) = (context.instruction(), page_at(address));
        if self.runtime_code.iter().any(|runtime| runtime.contains(&code)) {
            // It is most likely a construct, which opens the pages in a moment anyway.
            if !IS_LEAVING_RUNTIME.load(Relaxed) && !self.budget.lock().allows(FIRST_ALLOWANCE * 3 / 4) {
                HAS_MISSED.store(true, Relaxed);
                return OPEN;
            }
        } else {
            let is_in_c_library = self.c_library.contains(&code);
            IS_LEAVING_RUNTIME.fetch_and(is_in_c_library || self.loader.contains(&code), Relaxed);
            let read = address..address.saturating_add(context.bytes_read(is_in_c_library));
            let written = address..address + usize::from(context.is_write());
            self.check(checker, HostAccess { read, written, may_be_allocator: is_in_c_library }, code);
        }
        if !self.afford(STEP + self.switch_cost()) {
            pages::remove(page.clone());
            if let Some(mut tracker) = checker.tracker().try_lock() {
                tracker.note_unwatched(&page);
            }
        }
        if !pages::has_any(&page) {
            return CLOSED;
        }
        context.set_stepping(true);
        STEPPING
    }

    /// Another thread may hold the tracker and wait for a lock that the interrupted code has, so this waits only
    /// briefly.
    fn check(&self, checker: &Checker, access: HostAccess, code: usize) {
        let mut backoff = Backoff::default();
        let mut tracker = loop {
            match checker.tracker().try_lock() {
                Some(tracker) => break tracker,
                None if backoff.would_sleep() => return HAS_MISSED.store(true, Relaxed),
                None => backoff.pause(),
            }
        };
        let verdict = tracker.judge_host_access(&access);
        pages::remove(verdict.needless_pages);
        let Some(read) = verdict.stale_read else { return };
        release(&tracker, read.region.host_bytes());
        drop(tracker);
        if let Some(mut unreported) = UNREPORTED.try_lock().filter(|unreported| unreported.is_none()) {
            *unreported = Some((read, Frames::from_fault_at(code)));
        }
        if !access.may_be_allocator {
            report_unreported(checker);
        }
    }

    fn on_system_call(&self, checker: &Checker, context: &mut Context<'_>) -> u8 {
        let (number, arguments) = context.system_call();
        let (effect, code) = (dispatch::effect_of(number, arguments), context.instruction());
        let bytes = |start: usize, size| start..start.saturating_add(size);
        let is_free = matches!(effect, Effect::Waits) && pages::has_key();
        let can_go_on = match effect {
            _ if !is_free && !self.afford(SYSTEM_CALL + self.switch_cost()) => false,
            Effect::None | Effect::Waits | Effect::SetsHandler(_) => true,
            Effect::Reads(start, size) => {
                self.check(
                    checker,
                    HostAccess { read: bytes(start, size), written: 0..0, may_be_allocator: false },
                    code,
                );
                report_unreported(checker);
                true
            }
            Effect::Writes(start, size) => {
                self.check(
                    checker,
                    HostAccess { read: 0..0, written: bytes(start, size), may_be_allocator: true },
                    code,
                );
                true
            }
            Effect::Remaps(start, size) => !pages::has_any(&bytes(start, size)),
            Effect::Masks(set) => return self.on_mask(checker, arguments[0] as i32, set, context),
            Effect::EndsWatch => {
                report_unreported(checker);
                false
            }
        };
        if !can_go_on {
            context.repeat_system_call();
            return OFF;
        }
        // SAFETY: `effect_of` singles out the calls that act differently in a handler.
        unsafe { context.make_system_call() };
        if let Effect::SetsHandler(signal) = effect {
            dispatch::adapt_handler(signal);
        }
        CLOSED
    }

    /// Only the C library blocks every signal, including its own, and it soon lets them through again.
    fn on_mask(&self, checker: &Checker, how: i32, set: usize, context: &mut Context<'_>) -> u8 {
        let mut bytes = [0; size_of::<u64>()];
        let set = checker.runtime.read_host(set, &mut bytes).then_some(u64::from_ne_bytes(bytes));
        let is_harmless = set.is_some_and(|set| how == libc::SIG_UNBLOCK || set & signals::NEEDED == 0);
        if !is_harmless && set != Some(u64::MAX) {
            context.repeat_system_call();
            return OFF;
        }
        // SAFETY: `make_system_call` carries the new mask over to the thread.
        unsafe { context.make_system_call() };
        if context.blocked_signals() & bit(libc::SIGTRAP) == 0 {
            return CLOSED;
        }
        signals::swap_blocked(u64::MAX);
        // SAFETY: the signal stays blocked until the thread lets it through, and is then `on_signal`'s.
        unsafe { libc::raise(libc::SIGTRAP) };
        SUSPENDED
    }
}
