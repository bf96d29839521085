//! Passes each event to the ledger, and reports the issues that come of it.

use crate::{
    explain::Explainer,
    faults,
    issue::Issue,
    ledger::Ledger,
    output::{self, Output},
    task::{TASK, Task},
    trap,
};
use omptarget_check_findings::{Record, VARIABLE};
use omptarget_listener::{Caller, Cause, ConstructKind, Event, Listener, Name, Runtime, Spot, Spots, What};
use omptarget_sdk::{
    ffi,
    support::{lock::Lock, message, setting},
};
use omptarget_strict::Offence;
use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering},
};

/// No name or place is looked up under these locks: that takes the loader's, under which a program's code may run.
struct State {
    ledger: Lock<Ledger>,
    output: Lock<Output>,
    spots: Spots,
}

impl State {
    fn leak(runtime: &'static Runtime) -> *mut Self {
        let ledger = Lock::new(Ledger::new(runtime));
        Box::into_raw(Box::new(Self { ledger, output: Lock::default(), spots: Spots::default() }))
    }
}

pub struct Checker {
    pub runtime: &'static Runtime,
    /// Of the file that the command reads.
    path: PathBuf,
    /// Replaced in a forked child if another thread was using it.
    state: AtomicPtr<State>,
    /// The strict device has told why a kernel ended, so the runtime's word for it would be a second finding.
    has_explained_crash: AtomicBool,
    strict_devices: AtomicU64,
}

/// A device's bit in a set. Those from 64 on have none.
fn bit(device: i32) -> u64 {
    1_u64.checked_shl(device as u32).unwrap_or(0)
}

impl Listener for Checker {
    fn start(runtime: &'static Runtime) -> Option<Self> {
        let Some(path) = setting::raw(VARIABLE).map(PathBuf::from).filter(|path| path.is_absolute()) else {
            message::warning(format_args!("{VARIABLE} is for the command to set: run `omptarget check -- PROGRAM`"));
            return None;
        };
        omptarget_strict::remember_processors();
        let state = AtomicPtr::new(State::leak(runtime));
        Some(Self { runtime, path, state, has_explained_crash: false.into(), strict_devices: 0.into() })
    }

    fn hear(&'static self, &Event { device, ref caller, what }: &Event<'_>) {
        let (task, ledger) = (TASK.get(), || self.ledger().lock());
        match what {
            What::DeviceStarted { flags, requires } => self.start_device(device, flags, requires),
            What::ImageLoaded(variables) => ledger().add_variables(device, &variables),
            What::ImageUnloaded(variables) => {
                ledger().remove_variables(device, &variables);
                self.state().spots.forget_addresses();
                self.state().output.lock().forget_addresses(&self.path);
            }
            What::ConstructBegan(kind) => {
                TASK.set(Task { device, at: self.spot(caller), enters_data: kind == ConstructKind::EnterData, ..task });
            }
            What::Miscompiled { fault, variable } => self.report(Issue::Miscompiled { at: task.at, fault, variable }),
            What::Entered(clauses) => ledger().enter(device, task.at, task.enters_data, &clauses),
            What::Unmapping { address } => self.review(|ledger| ledger.release(device, address, task.at)),
            What::ConstructEnded(_) => self.report_late_sightings(),
            What::Allocated { address, size, .. } => {
                let at = self.spot(caller);
                ledger().add_block(device, address, size, at);
            }
            What::Freed { address } => {
                self.report_late_sightings();
                let at = self.spot(caller);
                self.review(|ledger| ledger.release(device, address, at));
            }
            What::Filled { address, size } => ledger().overwrite(device, address..address + size),
            What::CopyBegan(copy) => {
                TASK.set(Task { copy: Some(copy), ..task });
                if caller.is_construct() {
                    self.review(|ledger| ledger.begin_copy(&copy, task.at));
                }
            }
            What::CopyEnded(copy) => {
                TASK.set(Task { copy: None, ..task });
                ledger().end_copy(&copy, caller.is_construct().then_some(task.at));
            }
            What::LaunchBegan(launching) => {
                if self.strict_devices.load(Ordering::Relaxed) & bit(device) != 0 {
                    omptarget_strict::watch_stale(ledger().stale_variables(device));
                }
                // A kernel-language launch is a call, with no construct round it.
                let at = if caller.is_construct() { task.at } else { self.spot(caller) };
                TASK.set(Task { device, at, ..task });
                self.review(|ledger| ledger.begin_launch(device, at, &launching.clauses));
            }
            What::LaunchEnded(_) => {
                self.report_sightings(device);
                ledger().end_launch();
            }
            What::Failed { cause, variable, message } => self.fail(caller, cause, variable, message.as_str()),
            What::Forked => self.after_fork(),
            What::ProgramEnded => {
                omptarget_strict::finish();
                self.report_late_sightings();
                self.review(Ledger::end_program);
                self.flush();
            }
            What::Allocating | What::Revealed { .. } => {}
        }
    }
}

impl Checker {
    fn state(&self) -> &State {
        // SAFETY: states are never freed.
        unsafe { &*self.state.load(Ordering::Acquire) }
    }

    pub fn ledger(&self) -> &Lock<Ledger> {
        &self.state().ledger
    }

    fn spot(&self, caller: &Caller) -> Spot {
        self.state().spots.of(caller, self.runtime)
    }

    fn start_device(&'static self, device: i32, flags: u32, requires: u32) {
        output::append(&self.path, &Record::DeviceStarted);
        trap::install(self);
        let is_unified = requires & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0;
        let is_strict = flags & ffi::TGT_DEVICE_CPU != 0 && flags & ffi::TGT_DEVICE_EXACT_BLOCKS != 0;
        if is_strict && !is_unified {
            self.strict_devices.fetch_or(bit(device), Ordering::Relaxed);
        } else {
            self.report(Issue::FewerChecks { is_unified });
        }
    }

    fn fail(&self, caller: &Caller, cause: Cause<'_>, variable: Name, message: &str) {
        let task = Task { at: self.spot(caller), ..TASK.get() };
        self.report_late_sightings();
        self.report_sightings(task.device);
        let is_crash = matches!(cause, Cause::Device { in_kernel: true, .. });
        if !(is_crash && self.has_explained_crash.load(Ordering::Relaxed)) {
            self.review(|ledger| faults::failure(ledger, task, caller.routine.as_str(), cause, variable, message));
        }
        // After a routine's failure the program goes on.
        TASK.set(Task { copy: None, ..task });
        self.ledger().lock().end_launch();
        self.flush();
    }

    /// What the strict device has seen during this thread's launch.
    fn report_sightings(&self, device: i32) {
        for sighting in omptarget_strict::take_sightings() {
            if matches!(sighting.offence, Offence::Fault | Offence::WildPointer) {
                self.has_explained_crash.store(true, Ordering::Relaxed);
            }
            self.review(|ledger| faults::sighted(ledger, device, ledger.launch(), sighting));
        }
    }

    fn report_late_sightings(&self) {
        for (device, sighting) in omptarget_strict::take_late_sightings() {
            self.review(|ledger| faults::sighted(ledger, device, None, sighting));
        }
    }

    /// Reports the issues that `find` gives, once the ledger is unlocked again.
    fn review<Issues: IntoIterator<Item = Issue>>(&self, find: impl FnOnce(&mut Ledger) -> Issues) {
        let issues = find(&mut self.ledger().lock());
        issues.into_iter().for_each(|issue| self.report(issue));
    }

    pub fn report(&self, issue: Issue) {
        let key = issue.key();
        if !self.state().output.lock().repeat(&self.path, &key) {
            let finding = Explainer { runtime: self.runtime }.explain(issue);
            self.state().output.lock().add(&self.path, key, finding);
        }
    }

    pub fn flush(&self) {
        self.state().output.lock().flush(&self.path);
    }

    fn after_fork(&self) {
        let State { ledger, output, spots } = self.state();
        match (ledger.try_lock(), output.try_lock()) {
            (Some(mut ledger), Some(mut output)) if !spots.is_locked() => {
                ledger.inherit();
                *output = Output::default();
            }
            _ => self.state.store(State::leak(self.runtime), Ordering::Release),
        }
    }
}
