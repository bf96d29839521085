//! Times each event, and enters it in the books.

use crate::{
    books::Books,
    contents,
    ledger::{Charge, Key, place_of},
    output::Output,
    repeats::{Data, Purpose},
    timeline::{Span, Timeline, Topic},
    usage::{Reach, Resend},
};
use omptarget_ffi as ffi;
use omptarget_listener::{
    Clauses, ConstructKind, Copying, Event, HOST, Item, Launching, Name, Place, Runtime, Spot, Spots, What,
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
    /// That of the construct in progress.
    static SPOT: Cell<Option<Spot>> = const { Cell::new(None) };
    static CONSTRUCT_BEGAN: Cell<u64> = const { Cell::new(0) };
    static OPERATION_BEGAN: Cell<u64> = const { Cell::new(0) };
    /// The fingerprint of what the copy in progress overwrites, where that is needed to judge it.
    static OVERWRITTEN: Cell<Option<u64>> = const { Cell::new(None) };
    /// That of what it sends, if it has been taken already.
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
    spots: Spots,
    books: Mutex<Books>,
}

/// The host data of a copy between the host and a device.
fn data_of(copy: &Copying) -> Option<Data> {
    let (host, device) = match (copy.from.device, copy.to.device) {
        (HOST, device) => (copy.from, device),
        (device, HOST) => (copy.to, device),
        _ => return None,
    };
    (!copy.attaches).then_some(Data { device, host_address: host.address, size: copy.size() })
}

impl Recorder {
    pub fn new(runtime: &'static Runtime, output: Output) -> Self {
        let books = Books { timeline: Timeline::new(output.shortest_span_nanoseconds), ..Books::default() };
        Self { runtime, output, spots: Spots::default(), books: Mutex::new(books) }
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hear(&self, event: &Event<'_>) {
        let at = |address| Place { device: event.device, address };
        match &event.what {
            What::ConstructBegan(_) => {
                SPOT.set(Some(self.spots.of(&event.caller, self.runtime)));
                CONSTRUCT_BEGAN.set(self.output.now());
                OPERATION_BEGAN.set(CONSTRUCT_BEGAN.get());
            }
            What::ConstructEnded(kind) => self.end_construct(event, *kind),
            What::Entered(clauses) => self.enter(event, clauses),
            What::CopyBegan(copy) if event.device != HOST => self.begin_copy(copy),
            What::CopyEnded(copy) if event.device != HOST => self.end_copy(event, copy),
            What::LaunchBegan(_) | What::Allocating => OPERATION_BEGAN.set(self.output.now()),
            What::LaunchEnded(launch) => self.end_launch(event, launch),
            &What::Allocated { address, size, is_host_accessible } => {
                self.end_allocation(event, at(address), size, is_host_accessible)
            }
            What::Unmapping { address } | What::Freed { address } => self.free(at(*address)),
            What::Revealed { address } => self.books().widen_reach(at(*address), Reach::Foreign),
            What::ImageUnloaded(_) => {
                self.spots.forget_addresses();
                self.books().forget_addresses();
            }
            // A construct that fails aborts the program.
            What::Failed { .. } if event.caller.is_construct() => self.write(),
            What::ProgramEnded => self.write(),
            _ => {}
        }
    }

    /// The operation that this thread has just finished. Its topic is set when it goes on the timeline.
    fn lap(&self, device: i32, bytes: usize) -> Span {
        let began = OPERATION_BEGAN.get();
        let nanoseconds = self.output.now() - began;
        Span { topic: Topic::Row(0), began, nanoseconds, bytes: bytes as u64, thread: thread(), device }
    }

    fn key(&self, event: &Event<'_>, operation: Operation, name: Name) -> Key {
        let in_construct = SPOT.get().filter(|_| event.caller.is_construct());
        let spot = in_construct.unwrap_or_else(|| self.spots.of(&event.caller, self.runtime));
        Key { spot, routine: event.caller.routine.as_str(), name, operation }
    }

    fn record(&self, key: Key, span: Span) -> (MutexGuard<'_, Books>, Charge) {
        let mut books = self.books();
        let row = if let Some(row) = books.ledger.find(&key) {
            row
        } else {
            drop(books);
            let subject = key.subject(self.runtime);
            books = self.books();
            books.ledger.open(key, subject)
        };
        let charge = Charge { row, bytes: span.bytes, nanoseconds: span.nanoseconds };
        books.ledger.spend(charge);
        books.timeline.add(Span { topic: Topic::Row(row), ..span });
        (books, charge)
    }

    fn end_construct(&self, event: &Event<'_>, kind: ConstructKind) {
        OPERATION_BEGAN.set(CONSTRUCT_BEGAN.get());
        let (span, spot) = (self.lap(event.device, 0), SPOT.take().unwrap_or(Spot::UNKNOWN));
        let known = self.books().timeline.find_place(spot);
        let place = known.unwrap_or_else(|| {
            let place = place_of(spot, self.runtime);
            self.books().timeline.add_place(spot, place)
        });
        self.books().timeline.add(Span { topic: Topic::Construct(kind, place), ..span });
    }

    /// The runtime allocates for a whole construct at once, so its new mappings share that time.
    fn enter(&self, event: &Event<'_>, Clauses { items, touches }: &Clauses<'_>) {
        let device = event.device;
        let new = || touches.iter().filter(|touch| touch.is_new);
        let (mut span, count) = (self.lap(device, 0), new().count());
        span.nanoseconds /= count.max(1) as u64;
        for touch in new() {
            let key = self.key(event, Operation::Allocation, items[touch.item as usize].name);
            let (mut books, charge) = self.record(key, Span { bytes: touch.size as u64, ..span });
            let purpose = Purpose::Mapping(Data { device, host_address: touch.begin, size: touch.size });
            // No clause decides what becomes of a descriptor, so there is no advice about one.
            if !touch.is_descriptor {
                books.allocate(Place { device, address: touch.address }, purpose, charge);
            }
            span.began += span.nanoseconds;
        }
        for item in items.iter().filter(|item| item.touch != 0 && item.has(POINTED_AT | ffi::TGT_MAP_RETURN_PARAM)) {
            let reach = if item.has(ffi::TGT_MAP_RETURN_PARAM) { Reach::Foreign } else { Reach::Indirect };
            self.books().widen_reach(Place { device, address: touches[item.touch as usize].address }, reach);
        }
    }

    fn end_allocation(&self, event: &Event<'_>, at: Place, size: usize, is_host_accessible: bool) {
        let span = self.lap(at.device, size);
        let key = self.key(event, Operation::Allocation, Name::default());
        let (mut books, charge) = self.record(key, span);
        books.allocate(at, Purpose::Block { device: at.device, size, spot: key.spot }, charge);
        if is_host_accessible {
            books.widen_reach(at, Reach::Foreign);
        }
    }

    fn free(&self, at: Place) {
        let resends = self.books().free(at);
        for Resend { copy, hash, charge } in resends {
            if contents::at_destination(&copy, self.runtime) == Some(hash) {
                self.books().ledger.waste(WasteKind::SentAgain, charge);
            }
        }
    }

    fn end_launch(&self, event: &Event<'_>, launch: &Launching<'_>) {
        let (device, Clauses { items, touches }) = (event.device, launch.clauses);
        let span = self.lap(device, 0);
        let books = &mut *self.record(self.key(event, Operation::Kernel, launch.kernel), span).0;
        books.usage.note_launch(device);
        for item in items.iter().filter(|item| item.touch != 0 && item.has(REACHES_KERNEL)) {
            books.usage.note_use(Place { device, address: touches[item.touch as usize].address }, &mut books.ledger);
        }
    }

    /// Equal bytes are no waste if the destination has changed in between, as when a program resets a device array.
    fn begin_copy(&self, copy: &Copying) {
        let last = data_of(copy).and_then(|data| self.books().repeats.last_transfer(&data));
        SENT.set(None);
        OVERWRITTEN.set(last.and_then(|last| {
            if copy.to.device == HOST {
                // SAFETY: it is the host's side.
                return Some(unsafe { contents::on_host(copy, copy.to.address) });
            }
            // Storage that is new would have held the last transfer's bytes, had it been kept.
            if self.books().serial_at(copy.to) != last.storage {
                return Some(last.hash);
            }
            // SAFETY: it is the host's side.
            SENT.set(Some(unsafe { contents::on_host(copy, copy.from.address) }));
            (SENT.get() == Some(last.hash)).then(|| contents::at_destination(copy, self.runtime)).flatten()
        }));
        OPERATION_BEGAN.set(self.output.now());
    }

    fn end_copy(&self, event: &Event<'_>, copy: &Copying) {
        let span = self.lap(event.device, copy.size());
        let operation = match (copy.from.device, copy.to.device) {
            (HOST, _) => Operation::ToDevice,
            (_, HOST) => Operation::FromDevice,
            _ => Operation::BetweenDevices,
        };
        // SAFETY: it is the host's side.
        let hash = |data: Data| SENT.take().unwrap_or_else(|| unsafe { contents::on_host(copy, data.host_address) });
        let hashed = data_of(copy).map(|data| (data, hash(data)));
        let (mut books, charge) = self.record(self.key(event, operation, copy.name), span);
        let books = &mut *books;
        match hashed {
            Some((data, hash)) => books.transfer(copy, data, hash, OVERWRITTEN.get() == Some(hash), charge),
            None if operation == Operation::BetweenDevices => books.usage.note_use(copy.from, &mut books.ledger),
            None => {}
        }
    }

    fn write(&self) {
        let books = &mut *self.books();
        books.usage.finish(&mut books.ledger);
        self.output.write(&books.ledger.rows, &mut books.timeline);
    }
}
