//! The checker: it follows the runtime's events, and writes what is wrong to the file that `omptarget check` reads.
//!
//! The library is also the strict CPU device's plugin, whose sightings it turns into findings.

mod contents;
mod explain;
mod faults;
mod host;
mod ledger;
mod output;
mod region;
mod task;
mod trap;

use explain::{Explainer, Issue};
use ledger::{Launch, Ledger};
use omptarget_check_findings::{Record, VARIABLE};
use omptarget_listener::{Caller, Cause, ConstructKind, Event, Listener, Runtime, Site, What, export_listener};
use omptarget_sdk::{
    export_plugin, ffi,
    support::{lock::Lock, message},
};
use omptarget_strict::{ELF_MACHINE, Offence, Strict};
use output::Output;
use region::Spot;
use rustc_hash::FxHashMap;
use std::{
    env,
    path::PathBuf,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering},
};
use task::{TASK, Task};

export_plugin!(Strict, machines: [ELF_MACHINE], groups: [interop]);
export_listener!(Started);

struct Started(&'static Checker);

impl Listener for Started {
    fn start(runtime: &'static Runtime) -> Option<Self> {
        let Some(path) = env::var_os(VARIABLE).map(PathBuf::from).filter(|path| path.is_absolute()) else {
            message::warning(format_args!("{VARIABLE} is for the command to set: run `omptarget check -- PROGRAM`"));
            return None;
        };
        omptarget_strict::remember_processors();
        let state = AtomicPtr::new(State::leak(runtime));
        Some(Self(Box::leak(Box::new(Checker {
            runtime,
            path,
            state,
            has_explained_crash: false.into(),
            strict_devices: 0.into(),
        }))))
    }

    fn hear(&self, event: &Event<'_>) {
        self.0.hear(event);
    }
}

/// No name or place is looked up under these locks: that takes the loader's, which a constructor that offloads holds.
struct State {
    ledger: Lock<Ledger>,
    output: Lock<Output>,
    /// Whether each has a location.
    sites: Lock<FxHashMap<Site, bool>>,
}

impl State {
    fn leak(runtime: &'static Runtime) -> *mut Self {
        Box::into_raw(Box::new(Self {
            ledger: Lock::new(Ledger::new(runtime)),
            output: Lock::default(),
            sites: Lock::default(),
        }))
    }
}

struct Checker {
    runtime: &'static Runtime,
    path: PathBuf,
    /// Replaced in a forked child if another thread was using it.
    state: AtomicPtr<State>,
    has_explained_crash: AtomicBool,
    strict_devices: AtomicU64,
}

/// A device's bit in a set. Those from 64 on have none.
fn bit(device: i32) -> u64 {
    1_u64.checked_shl(device as u32).unwrap_or(0)
}

impl Checker {
    fn state(&self) -> &State {
        // SAFETY: states are never freed.
        unsafe { &*self.state.load(Ordering::Acquire) }
    }

    /// Flang tells no place even with `-g`, but its call into the runtime has a line.
    fn spot(&self, caller: &Caller) -> Spot {
        let (site, sites) = (caller.site, &self.state().sites);
        let known = sites.lock().get(&site).copied();
        let has_location = known.unwrap_or_else(|| {
            let has_location = self.runtime.location(site).is_some();
            sites.lock().insert(site, has_location);
            has_location
        });
        let return_address = || self.runtime.return_address().unwrap_or(0);
        match (has_location, caller.routine.as_str()) {
            (true, _) => Spot::Construct(site),
            (false, "") => Spot::Directive(return_address()),
            (false, _) => Spot::Call(return_address()),
        }
    }

    fn hear(&'static self, event: &Event<'_>) {
        let (device, ledger) = (event.device, || self.state().ledger.lock());
        let (task, is_construct) = (TASK.get(), event.caller.routine.as_str().is_empty());
        let issues = match event.what {
            What::DeviceStarted { flags, requires, .. } => {
                output::append(&self.path, &Record::DeviceStarted);
                trap::install(self);
                let is_unified = requires & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0;
                let is_strict = flags & ffi::TGT_DEVICE_CPU != 0 && flags & ffi::TGT_DEVICE_EXACT_BLOCKS != 0;
                if is_strict && !is_unified {
                    self.strict_devices.fetch_or(bit(device), Ordering::Relaxed);
                }
                Vec::from_iter((is_unified || !is_strict).then_some(Issue::FewerChecks { is_unified }))
            }
            What::ImageLoaded { variables, .. } => return ledger().add_variables(device, &variables),
            What::ImageUnloaded { variables, .. } => {
                self.state().sites.lock().clear();
                return ledger().remove_variables(device, &variables);
            }
            What::ConstructBegan { kind, .. } => {
                let (at, enters_data) = (self.spot(&event.caller), kind == ConstructKind::EnterData);
                return TASK.set(Task { device, at, enters_data, ..task });
            }
            What::Entered(clauses) => return ledger().enter(device, task.at, task.enters_data, &clauses),
            What::Unmapping { touch, .. } => ledger().release(device, touch.address, task.at),
            What::Allocated { address, size, .. } => {
                let at = self.spot(&event.caller);
                return ledger().add_block(device, address, size, at);
            }
            What::Freed { address, .. } => {
                let at = self.spot(&event.caller);
                ledger().release(device, address, at)
            }
            What::Filled { address, size } => return ledger().overwrite(device, address..address + size),
            What::CopyBegan(copy) => {
                TASK.set(Task { copied: [copy.to.address, copy.from.address], ..task });
                if is_construct { ledger().begin_copy(&copy, task.at) } else { Vec::new() }
            }
            What::CopyEnded(copy) => {
                TASK.set(Task { copied: [0; 2], ..task });
                return ledger().end_copy(&copy, is_construct.then_some(task.at));
            }
            What::LaunchBegan(launching) => {
                let launch = Launch::new(device, task.at, &launching.clauses);
                if self.strict_devices.load(Ordering::Relaxed) & bit(device) != 0 {
                    omptarget_strict::watch_stale(ledger().stale_variables(device));
                }
                ledger().begin_launch(launch)
            }
            What::LaunchEnded(_) => {
                let issues = self.sightings(device);
                ledger().end_launch();
                issues
            }
            What::ConstructEnded { .. } => self.sightings(device),
            What::Failed { cause, variable, message } => {
                let task = Task { at: self.spot(&event.caller), ..task };
                let mut issues = self.sightings(task.device);
                let is_crash = matches!(cause, Cause::Device { in_kernel: true, .. });
                if !(is_crash && self.has_explained_crash.load(Ordering::Relaxed)) {
                    let routine = event.caller.routine.as_str();
                    issues.extend(faults::failure(&ledger(), task, routine, cause, variable, message.as_str()));
                }
                self.report(issues);
                return self.flush();
            }
            What::Forked => return self.after_fork(),
            What::ProgramEnded => {
                omptarget_strict::finish();
                let mut issues = self.sightings(device);
                issues.extend(ledger().end_program());
                self.report(issues);
                return self.flush();
            }
            _ => return,
        };
        self.report(issues);
    }

    /// What the strict device has seen during this thread's requests.
    fn sightings(&self, device: i32) -> Vec<Issue> {
        let sightings = omptarget_strict::take_sightings();
        if sightings.iter().any(|sighting| matches!(sighting.offence, Offence::Fault | Offence::WildPointer)) {
            self.has_explained_crash.store(true, Ordering::Relaxed);
        }
        let issue = |sighting| faults::sighted(&self.state().ledger.lock(), device, sighting);
        sightings.into_iter().filter_map(issue).collect()
    }

    fn report(&self, issues: Vec<Issue>) {
        for issue in issues {
            let key = issue.key();
            if !self.state().output.lock().repeat(&self.path, &key) {
                let finding = Explainer(self.runtime).explain(issue);
                self.state().output.lock().add(&self.path, key, finding);
            }
        }
    }

    fn flush(&self) {
        self.state().output.lock().flush(&self.path);
    }

    fn after_fork(&self) {
        let State { ledger, output, sites } = self.state();
        match (ledger.try_lock(), output.try_lock(), sites.try_lock()) {
            (Some(mut ledger), Some(mut output), Some(_)) => {
                ledger.inherit();
                *output = Output::default();
            }
            _ => self.state.store(State::leak(self.runtime), Ordering::Release),
        }
    }
}
