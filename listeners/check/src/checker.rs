//! Passes each event to the tracker, and reports the issues that come of it.

use crate::{
    callers::Callers,
    channel::Channel,
    current::{CURRENT, Current},
    explain::{self, Explainer},
    faults,
    issue::{Issue, Limit},
    mpi,
    output::Output,
    races::Statements,
    signals,
    tracker::Tracker,
    watch,
};
use omptarget_check_findings::Record;
use omptarget_listener::{
    CallSite, CallSites, Caller, Cause, ConstructKind, Event, EventKind, Listener, Name, Runtime,
};
use omptarget_sdk::{ffi, support::lock::Lock};
use omptarget_strict::ViolationKind;
use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering},
};

/// No name or location is looked up under these locks. That would take the loader's lock, whose holder may be
/// offloading.
struct State {
    tracker: Lock<Tracker>,
    output: Lock<Output>,
    call_sites: CallSites,
    callers: Callers,
    statements: Statements,
}

impl State {
    fn leak(runtime: &'static Runtime) -> *mut Self {
        let tracker = Lock::new(Tracker::new(runtime));
        Box::into_raw(Box::new(Self {
            tracker,
            output: Lock::default(),
            call_sites: CallSites::default(),
            callers: Callers::new(runtime),
            statements: Statements::default(),
        }))
    }
}

pub struct Checker {
    pub runtime: &'static Runtime,
    channel: Channel,
    /// Replaced in a forked child if another thread was using it.
    state: AtomicPtr<State>,
    /// The strict device has reported why a kernel ended, so the runtime's own error would be a duplicate.
    has_explained_crash: AtomicBool,
    strict_devices: AtomicU64,
}

thread_local! {
    static IS_CHECKING: Cell<bool> = const { Cell::new(false) };
}

/// A device's bit in a set. Devices from 64 on have none.
fn bit(device: i32) -> u64 {
    1_u64.checked_shl(device as u32).unwrap_or(0)
}

impl Listener for Checker {
    fn start(runtime: &'static Runtime) -> Option<Self> {
        let channel = Channel::connect()?;
        omptarget_strict::remember_processors();
        omptarget_strict::remember_layout();
        omptarget_strict::watch_for_fork();
        watch::start(runtime.find_location as usize);
        let state = AtomicPtr::new(State::leak(runtime));
        Some(Self { runtime, channel, state, has_explained_crash: false.into(), strict_devices: 0.into() })
    }

    fn on_event(&'static self, event: &Event<'_>) {
        // A signal handler of the program's has interrupted the checker, which may hold a lock. If it calls `exit`,
        // the command reports that the checks at exit were not made.
        if IS_CHECKING.replace(true) {
            return;
        }
        watch::enter_runtime();
        self.channel.before(event);
        self.check(event);
        self.state().callers.follow(event);
        self.channel.after(event);
        let returns_to_program = match event.kind {
            EventKind::ConstructEnded(_) => true,
            EventKind::Allocated { .. }
            | EventKind::Freed { .. }
            | EventKind::CopyEnded(_)
            | EventKind::Filled { .. }
            | EventKind::AddressQueried { .. } => !event.caller.is_construct(),
            _ => false,
        };
        if returns_to_program && self.strict_devices.load(Ordering::Relaxed) != 0 {
            watch::leave_runtime(self);
        }
        IS_CHECKING.set(false);
    }
}

impl Checker {
    fn check(&'static self, &Event { device, ref caller, kind }: &Event<'_>) {
        let (current, tracker) = (CURRENT.get(), || self.tracker().lock());
        match kind {
            EventKind::DeviceStarted { flags, requires } => self.start_device(device, flags, requires),
            EventKind::ImageLoaded(variables) => {
                mpi::redirect_calls();
                tracker().add_variables(device, &variables);
            }
            EventKind::ImageUnloaded(variables) => {
                tracker().remove_variables(device, &variables);
                self.state().call_sites.forget_addresses();
                self.state().statements.forget_addresses();
                self.state().output.lock().forget_addresses(&self.channel);
            }
            EventKind::ConstructBegan(kind) => {
                let at = self.call_site(caller);
                if kind == ConstructKind::ExitData {
                    tracker().note_exit(at);
                }
                CURRENT.set(Current { device, at, enters_data: kind == ConstructKind::EnterData, ..current });
            }
            EventKind::Miscompiled { fault, variable } => {
                self.report(Issue::Miscompiled { at: current.at, fault, variable })
            }
            EventKind::Entered(clauses) => tracker().enter(device, current.at, current.enters_data, &clauses),
            EventKind::Unmapping { address } => {
                self.report_from(|tracker| tracker.release(device, address, current.at))
            }
            EventKind::ConstructEnded(_) => self.report_late_violations(),
            EventKind::Allocated { address, size, .. } => {
                let at = self.call_site(caller);
                tracker().add_block(device, address, size, at);
            }
            EventKind::Freed { address } => {
                self.report_late_violations();
                let at = self.call_site(caller);
                self.report_from(|tracker| tracker.release(device, address, at));
            }
            EventKind::Filled { address, size } => tracker().overwrite(device, address..address + size),
            EventKind::CopyBegan(copy) => {
                CURRENT.set(Current { copy: Some(copy), ..current });
                if caller.is_construct() {
                    self.report_from(|tracker| tracker.begin_copy(&copy, current.at));
                }
            }
            EventKind::CopyEnded(copy) => {
                CURRENT.set(Current { copy: None, ..current });
                if self.is_strict(copy.from.device)
                    && let Some((region, unwritten)) = { tracker().find_unwritten(&copy) }
                {
                    let at = if caller.is_construct() { current.at } else { self.call_site(caller) };
                    self.report(Issue::UnwrittenResult { region, at, unwritten });
                }
                tracker().end_copy(&copy, caller.is_construct().then_some(current.at));
            }
            EventKind::LaunchBegan(launching) => {
                if self.is_strict(device) {
                    omptarget_strict::watch_stale(tracker().stale_variables(device));
                }
                // A kernel-language launch is a call, with no construct around it.
                let at = if caller.is_construct() { current.at } else { self.call_site(caller) };
                CURRENT.set(Current { device, at, ..current });
                self.report_from(|tracker| tracker.begin_launch(device, at, &launching.clauses));
            }
            EventKind::LaunchEnded(_) => {
                self.report_violations(device);
                tracker().end_launch(self.is_strict(device).then_some(device));
            }
            EventKind::Failed { cause, variable, message } => self.fail(caller, cause, variable, message.as_str()),
            EventKind::Forked => self.after_fork(),
            EventKind::ProgramEnded => {
                watch::end_program(self);
                omptarget_strict::finish();
                self.report_late_violations();
                self.report_from(Tracker::end_program);
                self.flush();
            }
            EventKind::Allocating
            | EventKind::AddressQueried { .. }
            | EventKind::WaitedNeedlessly
            | EventKind::Waited { .. } => {}
        }
    }

    fn state(&self) -> &State {
        // SAFETY: the pointer always comes from `State::leak`, and is never freed.
        unsafe { &*self.state.load(Ordering::Acquire) }
    }

    pub fn tracker(&self) -> &Lock<Tracker> {
        &self.state().tracker
    }

    fn is_strict(&self, device: i32) -> bool {
        self.strict_devices.load(Ordering::Relaxed) & bit(device) != 0
    }

    fn call_site(&self, caller: &Caller) -> CallSite {
        self.state().call_sites.of(caller, self.runtime)
    }

    fn start_device(&'static self, device: i32, flags: u32, requires: u32) {
        self.channel.send(&Record::DeviceStarted);
        signals::install(self);
        let is_unified = requires & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0;
        let is_strict = flags & ffi::TGT_DEVICE_CPU != 0 && flags & ffi::TGT_DEVICE_EXACT_BLOCKS != 0;
        if is_strict && !is_unified {
            mpi::redirect_calls();
            self.strict_devices.fetch_or(bit(device), Ordering::Relaxed);
        } else {
            self.report(Issue::Limited(if is_unified { Limit::UnifiedMemory } else { Limit::OtherDevice }));
        }
    }

    fn fail(&self, caller: &Caller, cause: Cause<'_>, variable: Name, message: &str) {
        let current = Current { at: self.call_site(caller), ..CURRENT.get() };
        self.report_late_violations();
        self.report_violations(current.device);
        let is_crash = matches!(cause, Cause::Device { in_kernel: true, .. });
        if !(is_crash && self.has_explained_crash.load(Ordering::Relaxed)) {
            self.report_from(|tracker| {
                faults::issue_of_failure(tracker, current, caller.routine.as_str(), cause, variable, message)
            });
        }
        // After a routine's failure the program goes on.
        CURRENT.set(Current { copy: None, ..current });
        self.tracker().lock().end_launch(None);
        self.flush();
    }

    /// Reports the violations of this thread's launch.
    fn report_violations(&self, device: i32) {
        let mut suspects = Vec::new();
        for violation in omptarget_strict::take_violations() {
            match violation.kind {
                ViolationKind::Fault | ViolationKind::WildPointer => {
                    self.has_explained_crash.store(true, Ordering::Relaxed)
                }
                ViolationKind::Unwritten { .. } => self.tracker().lock().note_spread_poison(device),
                ViolationKind::Race(race) => {
                    suspects.extend(faults::suspect_of_race(&mut self.tracker().lock(), device, violation, race));
                }
                _ => {}
            }
            self.report_from(|tracker| faults::issue_of_violation(tracker, device, tracker.launch(), violation));
        }
        if !suspects.is_empty() {
            self.state().statements.judge(suspects).into_iter().for_each(|issue| self.report(issue));
        }
    }

    fn report_late_violations(&self) {
        omptarget_strict::take_new_limits().iter().for_each(|limit| self.report(Issue::Limited(Limit::Device(limit))));
        for (device, violation) in omptarget_strict::take_late_violations() {
            self.report_from(|tracker| faults::issue_of_violation(tracker, device, None, violation));
        }
    }

    /// Reports the issues that `find` gives, once the tracker is unlocked again.
    fn report_from<Issues: IntoIterator<Item = Issue>>(&self, find: impl FnOnce(&mut Tracker) -> Issues) {
        let issues = find(&mut self.tracker().lock());
        issues.into_iter().for_each(|issue| self.report(issue));
    }

    pub fn report(&self, issue: Issue) {
        let key = (issue.key(), self.state().callers.of(&issue));
        if !self.state().output.lock().repeat(&self.channel, &key) {
            let finding = Explainer { runtime: self.runtime }.explain(issue);
            let stack = key.1.addresses().filter_map(explain::instruction).collect();
            self.state().output.lock().add(&self.channel, key, finding, stack);
            self.channel.stop_if_asked();
        }
    }

    pub fn flush(&self) {
        self.state().output.lock().flush(&self.channel);
    }

    fn after_fork(&self) {
        watch::after_fork();
        let State { tracker, output, call_sites, callers, statements } = self.state();
        match (tracker.try_lock(), output.try_lock()) {
            (Some(mut tracker), Some(mut output))
                if !call_sites.is_locked() && !callers.is_locked() && !statements.is_locked() =>
            {
                tracker.inherit();
                *output = Output::default();
            }
            _ => self.state.store(State::leak(self.runtime), Ordering::Release),
        }
    }
}
