//! Times each event, and adds it to the profile.

use crate::{
    contents,
    output::Output,
    repeats::{AllocationKey, HostRange},
    state::State,
    timeline::{Span, SpanKind, Timeline},
    totals::{Key, Sample, place_of},
    usage::{Reach, Resend},
};
use omptarget_ffi as ffi;
use omptarget_listener::{
    CallSite, CallSites, Clauses, ConstructKind, DeviceAddress, Event, EventKind, HOST, Item, KernelLaunch, Name,
    Runtime, Transfer,
};
use omptarget_profile_file::{Operation, WasteKind};
use std::{
    cell::Cell,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// The items that a pointer on the device may lead to.
const POINTED_AT: u64 = ffi::TGT_MAP_PTR_AND_OBJ | ffi::TGT_MAP_ATTACH | Item::CAPTURE;
/// A compiler gives none of these to an item that the region does not mention.
const REACHES_KERNEL: u64 = ffi::TGT_MAP_TARGET_PARAM | Item::MEMBER | Item::MAPPER_SPAN | POINTED_AT;

thread_local! {
    /// The call site of the construct in progress.
    static CALL_SITE: Cell<Option<CallSite>> = const { Cell::new(None) };
    static CONSTRUCT_BEGAN: Cell<u64> = const { Cell::new(0) };
    static OPERATION_BEGAN: Cell<u64> = const { Cell::new(0) };
    /// The fingerprint of what the copy in progress overwrites, where that is needed to judge it.
    static OVERWRITTEN: Cell<Option<u64>> = const { Cell::new(None) };
    /// The fingerprint of what it sends, if that is known already.
    static SENT: Cell<Option<u64>> = const { Cell::new(None) };
    static THREAD: Cell<u32> = const { Cell::new(0) };
}

fn thread() -> u32 {
    if THREAD.get() == 0 {
        // SAFETY: it has no precondition.
        THREAD.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    THREAD.get()
}

/// The thread that forks has another id in the child.
pub fn forget_thread() {
    THREAD.set(0);
}

pub struct Recorder {
    pub runtime: &'static Runtime,
    pub output: Output,
    call_sites: CallSites,
    state: Mutex<State>,
}

/// The host data of a copy between the host and a device.
fn host_range_of(copy: &Transfer) -> Option<HostRange> {
    let (host, device) = match (copy.from.device, copy.to.device) {
        (HOST, device) => (copy.from, device),
        (device, HOST) => (copy.to, device),
        _ => return None,
    };
    (!copy.attaches).then_some(HostRange { device, host_address: host.address, size: copy.size() })
}

impl Recorder {
    pub fn new(runtime: &'static Runtime, output: Output) -> Self {
        let state = State { timeline: Timeline::new(output.shortest_span_nanoseconds), ..State::default() };
        Self { runtime, output, call_sites: CallSites::default(), state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn on_event(&self, event: &Event<'_>) {
        let at = |address| DeviceAddress { device: event.device, address };
        match &event.kind {
            EventKind::ConstructBegan(_) => {
                CALL_SITE.set(Some(self.call_sites.of(&event.caller, self.runtime)));
                CONSTRUCT_BEGAN.set(self.output.now());
                OPERATION_BEGAN.set(CONSTRUCT_BEGAN.get());
            }
            EventKind::ConstructEnded(kind) => self.end_construct(event, *kind),
            EventKind::Entered(clauses) => self.enter(event, clauses),
            EventKind::CopyBegan(copy) if event.device != HOST => self.begin_copy(copy),
            EventKind::CopyEnded(copy) if event.device != HOST => self.end_copy(event, copy),
            EventKind::LaunchBegan(_) | EventKind::Allocating => OPERATION_BEGAN.set(self.output.now()),
            EventKind::LaunchEnded(launch) => self.end_launch(event, launch),
            &EventKind::Allocated { address, size, is_host_accessible } => {
                self.end_allocation(event, at(address), size, is_host_accessible)
            }
            EventKind::Unmapping { address } | EventKind::Freed { address } => self.free(at(*address)),
            EventKind::AddressQueried { address } => self.state().widen_reach(at(*address), Reach::External),
            EventKind::ImageUnloaded(_) => {
                self.call_sites.forget_addresses();
                self.state().forget_addresses();
            }
            // A construct that fails aborts the program.
            EventKind::Failed { .. } if event.caller.is_construct() => self.write(),
            EventKind::ProgramEnded => self.write(),
            _ => {}
        }
    }

    /// The operation that this thread has just finished. Its kind is set when it goes on the timeline.
    fn finished_span(&self, device: i32, bytes: usize) -> Span {
        let began = OPERATION_BEGAN.get();
        let nanoseconds = self.output.now() - began;
        Span { kind: SpanKind::Row(0), began, nanoseconds, bytes: bytes as u64, thread: thread(), device }
    }

    fn key(&self, event: &Event<'_>, operation: Operation, name: Name) -> Key {
        let in_construct = CALL_SITE.get().filter(|_| event.caller.is_construct());
        let call_site = in_construct.unwrap_or_else(|| self.call_sites.of(&event.caller, self.runtime));
        Key { call_site, routine: event.caller.routine.as_str(), name, operation }
    }

    fn record(&self, key: Key, span: Span) -> (MutexGuard<'_, State>, Sample) {
        let mut state = self.state();
        let row = if let Some(row) = state.totals.find(&key) {
            row
        } else {
            drop(state);
            let subject = key.subject(self.runtime);
            state = self.state();
            state.totals.add_row(key, subject)
        };
        let sample = Sample { row, bytes: span.bytes, nanoseconds: span.nanoseconds };
        state.totals.add(sample);
        state.timeline.add(Span { kind: SpanKind::Row(row), ..span });
        (state, sample)
    }

    fn end_construct(&self, event: &Event<'_>, kind: ConstructKind) {
        OPERATION_BEGAN.set(CONSTRUCT_BEGAN.get());
        let (span, call_site) = (self.finished_span(event.device, 0), CALL_SITE.take().unwrap_or(CallSite::UNKNOWN));
        let known = self.state().timeline.find_place(call_site);
        let place = known.unwrap_or_else(|| {
            let place = place_of(call_site, self.runtime);
            self.state().timeline.add_place(call_site, place)
        });
        self.state().timeline.add(Span { kind: SpanKind::Construct(kind, place), ..span });
    }

    /// The runtime allocates for a whole construct at once, so its new mappings share that time.
    fn enter(&self, event: &Event<'_>, Clauses { items, references }: &Clauses<'_>) {
        let device = event.device;
        let new = || references.iter().filter(|reference| reference.is_new);
        let (mut span, count) = (self.finished_span(device, 0), new().count());
        span.nanoseconds /= count.max(1) as u64;
        for reference in new() {
            let key = self.key(event, Operation::Allocation, items[reference.item as usize].name);
            let (mut state, sample) = self.record(key, Span { bytes: reference.size as u64, ..span });
            let mapping =
                AllocationKey::Mapping(HostRange { device, host_address: reference.begin, size: reference.size });
            // No clause controls a descriptor's mapping, so the profiler gives no advice about it.
            if !reference.is_descriptor {
                state.allocate(DeviceAddress { device, address: reference.address }, mapping, sample);
            }
            span.began += span.nanoseconds;
        }
        for item in items.iter().filter(|item| item.reference != 0 && item.has(POINTED_AT | ffi::TGT_MAP_RETURN_PARAM))
        {
            let reach = if item.has(ffi::TGT_MAP_RETURN_PARAM) { Reach::External } else { Reach::Indirect };
            self.state()
                .widen_reach(DeviceAddress { device, address: references[item.reference as usize].address }, reach);
        }
    }

    fn end_allocation(&self, event: &Event<'_>, at: DeviceAddress, size: usize, is_host_accessible: bool) {
        let span = self.finished_span(at.device, size);
        let key = self.key(event, Operation::Allocation, Name::default());
        let (mut state, sample) = self.record(key, span);
        state.allocate(at, AllocationKey::Block { device: at.device, size, call_site: key.call_site }, sample);
        if is_host_accessible {
            state.widen_reach(at, Reach::External);
        }
    }

    fn free(&self, at: DeviceAddress) {
        let resends = self.state().free(at);
        for Resend { copy, hash, sample } in resends {
            if contents::at_destination(&copy, self.runtime) == Some(hash) {
                self.state().totals.add_waste(WasteKind::SentAgain, sample);
            }
        }
    }

    fn end_launch(&self, event: &Event<'_>, launch: &KernelLaunch<'_>) {
        let (device, Clauses { items, references }) = (event.device, launch.clauses);
        let span = self.finished_span(device, 0);
        let state = &mut *self.record(self.key(event, Operation::Kernel, launch.kernel), span).0;
        state.usage.note_launch(device);
        for item in items.iter().filter(|item| item.reference != 0 && item.has(REACHES_KERNEL)) {
            state.usage.note_use(
                DeviceAddress { device, address: references[item.reference as usize].address },
                &mut state.totals,
            );
        }
    }

    /// Equal bytes are no waste if the destination has changed in between, as when a program resets a device array.
    fn begin_copy(&self, copy: &Transfer) {
        let last = host_range_of(copy).and_then(|data| self.state().repeats.last_transfer(&data));
        SENT.set(None);
        OVERWRITTEN.set(last.and_then(|last| {
            if copy.to.device == HOST {
                // SAFETY: the copy is in progress, and its destination is the host.
                return Some(unsafe { contents::on_host(copy, copy.to.address) });
            }
            // The storage is new. If the old storage had been kept, it would hold the last transfer's bytes.
            if self.state().serial_at(copy.to) != last.storage {
                return Some(last.hash);
            }
            // SAFETY: the copy is in progress, and its source is the host, since its destination is not.
            SENT.set(Some(unsafe { contents::on_host(copy, copy.from.address) }));
            (SENT.get() == Some(last.hash)).then(|| contents::at_destination(copy, self.runtime)).flatten()
        }));
        OPERATION_BEGAN.set(self.output.now());
    }

    fn end_copy(&self, event: &Event<'_>, copy: &Transfer) {
        let span = self.finished_span(event.device, copy.size());
        let operation = match (copy.from.device, copy.to.device) {
            (HOST, _) => Operation::ToDevice,
            (_, HOST) => Operation::FromDevice,
            _ => Operation::BetweenDevices,
        };
        // SAFETY: the copy's construct or call has not returned, and `host_range_of` gives its host side.
        let hash =
            |data: HostRange| SENT.take().unwrap_or_else(|| unsafe { contents::on_host(copy, data.host_address) });
        let hashed = host_range_of(copy).map(|data| (data, hash(data)));
        let (mut state, sample) = self.record(self.key(event, operation, copy.name), span);
        let state = &mut *state;
        match hashed {
            Some((data, hash)) => state.transfer(copy, data, hash, OVERWRITTEN.get() == Some(hash), sample),
            None if operation == Operation::BetweenDevices => state.usage.note_use(copy.from, &mut state.totals),
            None => {}
        }
    }

    fn write(&self) {
        let state = &mut *self.state();
        state.usage.finish(&mut state.totals);
        self.output.write(&state.totals.rows, &mut state.timeline);
    }
}
