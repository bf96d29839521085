//! Times each event, and adds it to the profile.

use crate::{
    contents,
    output::Output,
    repeats::{AllocationKey, HostRange},
    state::{Before, State, Visit},
    totals::{ConstructKey, Key, Log, RowKey, Sample, WaitKey},
    usage::Reach,
};
use omptarget_ffi as ffi;
use omptarget_listener::{
    CallSite, CallSites, Clauses, ConstructKind, DeviceAddress, Event, EventKind, HOST, Item, KernelLaunch, Name,
    Runtime, Transfer, Variable, Wait,
};
use omptarget_profile_file::{
    Operation, Part,
    journal::Journal,
    recording::{NONE, Span},
};
use omptarget_support::lock::{Backoff, Guard, Lock, RawLock};
use smallvec::SmallVec;
use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering, compiler_fence},
};

/// The items that a pointer on the device may lead to.
const POINTED_AT: u64 = ffi::TGT_MAP_PTR_AND_OBJ | ffi::TGT_MAP_ATTACH | Item::CAPTURE;
/// A compiler gives none of these to an item that the region does not mention.
const REACHES_KERNEL: u64 = ffi::TGT_MAP_TARGET_PARAM | Item::MEMBER | Item::MAPPER_SPAN | POINTED_AT;
const PART_OF_OBJECT: u64 = Item::MEMBER | Item::MAPPER_SPAN | Item::CAPTURE;

/// What a thread is doing.
struct Thread {
    id: Cell<u32>,
    /// It is in the profiler, so a further event comes from a signal handler.
    is_busy: Cell<bool>,
    /// Its call site, and its number in the journal.
    construct: Cell<(CallSite, u32)>,
    visit: Cell<Option<Visit>>,
    construct_began: Cell<u64>,
    operation_began: Cell<u64>,
    /// The fingerprint of what the copy in progress overwrites, where that is needed to judge it.
    overwritten: Cell<Option<u64>>,
    /// The fingerprint of what it sends, if that is known already.
    sent: Cell<Option<u64>>,
    copies_descriptor: Cell<bool>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            id: Cell::new(0),
            is_busy: Cell::new(false),
            construct: Cell::new((CallSite::UNKNOWN, NONE)),
            visit: Cell::new(None),
            construct_began: Cell::new(0),
            operation_began: Cell::new(0),
            overwritten: Cell::new(None),
            sent: Cell::new(None),
            copies_descriptor: Cell::new(false),
        }
    };
}

/// The thread that forks has another id in the child, and the journal there has none of the parent's constructs.
pub fn forget_thread() {
    THREAD.with(|thread| {
        thread.id.set(0);
        thread.is_busy.set(false);
        thread.visit.set(None);
    });
}

pub struct Recorder {
    pub runtime: &'static Runtime,
    pub output: Output,
    call_sites: CallSites,
    /// `None` in a forked child that has done no work.
    state: Lock<Option<State>>,
    /// A signal handler has called `exit` while its thread was in here, perhaps with the lock. The journal is then the
    /// profile.
    is_abandoned: AtomicBool,
}

impl Recorder {
    pub fn new(runtime: &'static Runtime, output: Output, log: Option<Log>) -> Self {
        let state = Lock::new(log.map(State::new));
        Self { runtime, output, call_sites: CallSites::default(), state, is_abandoned: false.into() }
    }

    pub fn on_event(&self, event: &Event<'_>) {
        THREAD.with(|thread| {
            if thread.is_busy.replace(true) {
                return self.is_abandoned.store(true, Ordering::Relaxed);
            }
            compiler_fence(Ordering::SeqCst);
            if thread.id.get() == 0 {
                // SAFETY: it has no precondition.
                thread.id.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
            }
            Handler { recorder: self, thread, event }.handle();
            compiler_fence(Ordering::SeqCst);
            thread.is_busy.set(false);
        });
    }

    #[inline]
    fn state(&self) -> Option<Locked<'_>> {
        self.state
            .try_lock()
            .and_then(|guard| Guard::try_map(guard, Option::as_mut).ok())
            .or_else(|| self.wait_for_state())
    }

    #[cold]
    fn wait_for_state(&self) -> Option<Locked<'_>> {
        let mut backoff = Backoff::default();
        loop {
            if let Some(guard) = self.state.try_lock() {
                return Some(Guard::map(guard, |state| state.get_or_insert_with(|| self.begin_in_child())));
            }
            if self.is_abandoned.load(Ordering::Relaxed) {
                return None;
            }
            backoff.pause();
        }
    }

    #[cold]
    fn begin_in_child(&self) -> State {
        State::new(self.output.begin().unwrap_or_else(|_| self.output.log_in(Journal::in_memory())))
    }
}

type Locked<'a> = lock_api::MappedMutexGuard<'a, RawLock, State>;

/// The host data of a copy between the host and a device.
fn host_range_of(copy: &Transfer) -> Option<HostRange> {
    let (host, device) = match (copy.from.device, copy.to.device) {
        (HOST, device) => (copy.from, device),
        (device, HOST) => (copy.to, device),
        _ => return None,
    };
    (!copy.attaches).then_some(HostRange { device, host_address: host.address, size: copy.size() })
}

/// Its methods give `None` when there is nothing more to record.
struct Handler<'a> {
    recorder: &'a Recorder,
    thread: &'a Thread,
    event: &'a Event<'a>,
}

impl<'a> Handler<'a> {
    fn handle(&self) -> Option<()> {
        let (recorder, device) = (self.recorder, self.event.device);
        match &self.event.kind {
            EventKind::DeviceStarted { flags, .. } => contents::note_device(device, *flags),
            EventKind::ConstructBegan(kind) => self.begin_construct(*kind)?,
            EventKind::ConstructEnded(_) => self.end_construct()?,
            EventKind::Entered(clauses) => self.enter(clauses)?,
            EventKind::CopyBegan(copy) if device != HOST => self.begin_copy(copy)?,
            EventKind::CopyEnded(copy) if device != HOST => self.end_copy(copy)?,
            EventKind::LaunchBegan(_) | EventKind::Allocating => self.begin_operation(),
            EventKind::LaunchEnded(launch) => self.end_launch(launch)?,
            &EventKind::Allocated { address, size, is_host_accessible } => {
                self.end_allocation(address, size, if is_host_accessible { Reach::External } else { Reach::Indirect })?
            }
            EventKind::Unmapping { address } | EventKind::Freed { address } => self.free(*address)?,
            EventKind::Filled { .. } => recorder.state()?.usage.changes += 1,
            EventKind::AddressQueried { address } => recorder.state()?.widen_reach(self.at(*address), Reach::External),
            EventKind::WaitedNeedlessly => self.count_wait(Name::default(), None)?,
            &EventKind::Waited { cause, variable } => self.count_wait(variable, Some(cause))?,
            EventKind::ImageLoaded(variables) => self.count_variables(variables, 1)?,
            EventKind::ImageUnloaded(variables) => {
                recorder.call_sites.forget_addresses();
                self.count_variables(variables, -1)?;
                recorder.state()?.log.forget_addresses();
            }
            // A construct that fails aborts the program.
            EventKind::Failed { .. } if self.event.caller.is_construct() => self.finish(false)?,
            EventKind::ProgramEnded if recorder.state.try_lock().is_none_or(|it| it.is_some()) => self.finish(true)?,
            _ => {}
        }
        Some(())
    }

    fn at(&self, address: usize) -> DeviceAddress {
        DeviceAddress { device: self.event.device, address }
    }

    fn now(&self) -> u64 {
        self.recorder.output.clock.now()
    }

    /// Reading the clock is much of a small construct's cost.
    fn time_for_timeline(&self) -> Option<u64> {
        self.recorder.output.has_timeline.then(|| self.now())
    }

    fn visit(&self) -> Visit {
        let in_construct = self.thread.visit.get().filter(|_| self.event.caller.is_construct());
        in_construct.unwrap_or(Visit { thread: self.thread.id.get(), ..Visit::default() })
    }

    /// The call site, and the construct's number.
    fn site(&self) -> (CallSite, u32) {
        match self.visit().kind {
            Some(_) => self.thread.construct.get(),
            None => (self.recorder.call_sites.of(&self.event.caller, self.recorder.runtime), NONE),
        }
    }

    /// The number of a key's entry.
    fn entry<K: Key>(&self, key: K) -> Option<(Locked<'a>, u32)> {
        let mut state = self.recorder.state()?;
        match state.log.find(key) {
            Some(number) => Some((state, number)),
            None => {
                drop(state);
                self.new_entry(key)
            }
        }
    }

    #[cold]
    fn new_entry<K: Key>(&self, key: K) -> Option<(Locked<'a>, u32)> {
        let caller = &self.event.caller;
        let subject =
            key.subject((!caller.is_construct()).then(|| caller.routine.as_str().into()), self.recorder.runtime);
        let mut state = self.recorder.state()?;
        let number = state.log.add(key, subject);
        Some((state, number))
    }

    fn begin_operation(&self) {
        self.thread.operation_began.set(self.now());
    }

    /// What this thread has just finished. It has no row and no construct yet.
    fn span_since(&self, began: &Cell<u64>, bytes: usize) -> Span {
        let (began, thread, device) = (began.get(), self.thread.id.get(), self.event.device);
        let nanoseconds = self.now().saturating_sub(began);
        Span { began, nanoseconds, bytes: bytes as u64, row: NONE, construct: NONE, thread, device }
    }

    fn record(
        &self,
        (call_site, construct): (CallSite, u32),
        operation: Operation,
        (name, part): (Name, Option<Part>),
        span: Span,
    ) -> Option<(Locked<'a>, Sample)> {
        let (mut state, row) = self.entry(RowKey(call_site, name, operation, part))?;
        let sample = state.log.add_operation(Span { row, construct, ..span });
        if self.event.caller.is_deferred {
            state.forbid_keeping(row);
        }
        Some((state, sample))
    }

    fn begin_construct(&self, kind: ConstructKind) -> Option<()> {
        let call_site = self.recorder.call_sites.of(&self.event.caller, self.recorder.runtime);
        let (mut state, number) = self.entry(ConstructKey(call_site, kind))?;
        self.thread.construct.set((call_site, number));
        self.thread.visit.set(Some(Visit {
            kind: Some(kind),
            serial: state.new_serial(),
            thread: self.thread.id.get(),
        }));
        drop(state);
        self.thread.construct_began.set(self.now());
        Some(())
    }

    fn end_construct(&self) -> Option<()> {
        self.thread.visit.take()?;
        let (construct, has_timeline) = (self.thread.construct.get().1, self.recorder.output.has_timeline);
        let span = has_timeline.then(|| self.span_since(&self.thread.construct_began, 0));
        let log = &mut self.recorder.state()?.log;
        *log.data::<ConstructKey>(construct) += 1;
        log.add_span(Span { construct, ..span? });
        Some(())
    }

    /// The runtime allocates for a whole construct at once, so its new mappings share that time.
    fn enter(&self, Clauses { items, references }: &Clauses<'_>) -> Option<()> {
        let (device, count) = (self.event.device, references.iter().filter(|reference| reference.is_new).count());
        if count > 0 {
            let (mut span, visit) = (self.span_since(&self.thread.construct_began, 0), self.visit());
            span.nanoseconds /= count as u64;
            for (index, new) in (0..).zip(references.iter()).filter(|(_, reference)| reference.is_new) {
                let (item, size) = (&items[new.item as usize], new.size);
                let (mut state, sample) = self.record(
                    self.site(),
                    Operation::Allocation,
                    (item.name, new.is_descriptor.then_some(Part::Descriptor)),
                    Span { bytes: size as u64, ..span },
                )?;
                span.began += span.nanoseconds;
                state.log.change_memory(
                    device,
                    size as i64,
                    sample.row,
                    self.recorder.output.has_timeline.then_some(span.began),
                );
                let key = AllocationKey::Mapping(HostRange { device, host_address: new.begin, size });
                if new.is_descriptor {
                    state.allocate_descriptor(self.at(new.address), key, sample);
                    continue;
                }
                state.allocate(self.at(new.address), key, Reach::Direct, sample, visit);
                // An outer clause for a part of a struct would also map a part of that struct.
                let next = items.get(new.item as usize + 1).filter(|next| next.reference == index);
                let is_part = item.has(PART_OF_OBJECT) || next.is_some_and(|next| next.has(PART_OF_OBJECT));
                if new.is_private || is_part {
                    state.forbid_keeping(sample.row);
                }
            }
        }
        for item in items.iter().filter(|item| item.reference != 0 && item.has(POINTED_AT | ffi::TGT_MAP_RETURN_PARAM))
        {
            let reach = if item.has(ffi::TGT_MAP_RETURN_PARAM) { Reach::External } else { Reach::Indirect };
            self.recorder.state()?.widen_reach(self.at(references[item.reference as usize].address), reach);
        }
        Some(())
    }

    fn end_allocation(&self, address: usize, size: usize, reach: Reach) -> Option<()> {
        let (span, site) = (self.span_since(&self.thread.operation_began, size), self.site());
        let (mut state, sample) = self.record(site, Operation::Allocation, (Name::default(), None), span)?;
        let key = AllocationKey::Block { device: span.device, size, call_site: site.0 };
        state.allocate(self.at(address), key, reach, sample, self.visit());
        state.log.change_memory(span.device, size as i64, sample.row, self.time_for_timeline());
        Some(())
    }

    fn count_variables(&self, variables: &[Variable], sign: i64) -> Option<()> {
        let bytes = variables.iter().map(|variable| variable.size as i64).sum::<i64>();
        if bytes != 0 {
            self.recorder.state()?.log.change_memory(self.event.device, sign * bytes, NONE, self.time_for_timeline());
        }
        Some(())
    }

    fn free(&self, address: usize) -> Option<()> {
        let mut state = self.recorder.state()?;
        let mut doubtful = SmallVec::new();
        let bytes = state.free(self.at(address), &mut doubtful)?;
        state.log.change_memory(self.event.device, -(bytes as i64), NONE, self.time_for_timeline());
        drop(state);
        for copied in &doubtful {
            // SAFETY: the event comes before the storage is freed.
            if unsafe { contents::on_device(&copied.copy, self.recorder.runtime) } == Some(copied.hash) {
                self.recorder.state()?.note_intact(copied);
            }
        }
        Some(())
    }

    fn end_launch(&self, launch: &KernelLaunch<'_>) -> Option<()> {
        let (span, Clauses { items, references }) = (self.span_since(&self.thread.operation_began, 0), launch.clauses);
        let mut state = self.record(self.site(), Operation::Kernel, (launch.kernel, None), span)?.0;
        state.usage.note_launch(span.device);
        for item in items.iter().filter(|item| item.reference != 0 && item.has(REACHES_KERNEL)) {
            state.note_use(self.at(references[item.reference as usize].address));
        }
        Some(())
    }

    /// Equal bytes are no waste if the destination has changed in between, as when a program resets a device array.
    fn begin_copy(&self, copy: &Transfer) -> Option<()> {
        let before = match host_range_of(copy) {
            Some(data) => self.recorder.state()?.before(copy, &data, self.visit().serial),
            None => Before::Unknown,
        };
        self.thread.copies_descriptor.set(matches!(before, Before::Descriptor));
        self.thread.sent.set(None);
        // SAFETY: the copy is in progress, so both its sides are live. `host_range_of` has found one on the host.
        self.thread.overwritten.set(unsafe {
            match before {
                Before::Unknown | Before::Descriptor => None,
                Before::Known(hash) => Some(hash),
                Before::Perhaps(_) if copy.to.device == HOST => Some(contents::on_host(copy, copy.to.address)),
                Before::Perhaps(last) => {
                    self.thread.sent.set(Some(contents::on_host(copy, copy.from.address)));
                    (self.thread.sent.get() == Some(last))
                        .then(|| contents::on_device(copy, self.recorder.runtime))
                        .flatten()
                }
            }
        });
        self.begin_operation();
        Some(())
    }

    fn end_copy(&self, copy: &Transfer) -> Option<()> {
        let span = self.span_since(&self.thread.operation_began, copy.size());
        let operation = match (copy.from.device, copy.to.device) {
            (HOST, _) => Operation::ToDevice,
            (_, HOST) => Operation::FromDevice,
            _ => Operation::BetweenDevices,
        };
        let hash = |data: HostRange| {
            // SAFETY: the copy's construct or call has not returned, and `host_range_of` gives its host side.
            self.thread.sent.take().unwrap_or_else(|| unsafe { contents::on_host(copy, data.host_address) })
        };
        let subject = match copy.attaches {
            true => (Name::default(), Some(Part::Pointer)),
            false => (copy.name, self.thread.copies_descriptor.get().then_some(Part::Descriptor)),
        };
        let hashed = host_range_of(copy).filter(|_| subject.1.is_none()).map(|data| (data, hash(data)));
        let (mut state, sample) = self.record(self.site(), operation, subject, span)?;
        match hashed {
            Some((data, hash)) => {
                state.transfer(copy, data, hash, self.thread.overwritten.get() == Some(hash), sample, self.visit())
            }
            None => {
                state.usage.changes += 1;
                if operation == Operation::BetweenDevices {
                    state.note_use(copy.from);
                }
            }
        }
        Some(())
    }

    fn count_wait(&self, variable: Name, cause: Option<Wait>) -> Option<()> {
        let (mut state, number) = self.entry(WaitKey(self.site().0, variable, cause))?;
        *state.log.data::<WaitKey>(number) += 1;
        Some(())
    }

    /// Data that a program which has not ended has sent may still be meant for a kernel.
    fn finish(&self, has_ended: bool) -> Option<()> {
        let State { log, usage, .. } = &mut *self.recorder.state()?;
        if has_ended {
            usage.finish(log);
        }
        log.end(self.now(), has_ended);
        self.recorder.output.finish(&log.journal);
        Some(())
    }
}
