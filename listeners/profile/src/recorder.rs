//! Times each event, and passes it to the ledger, the timeline and the searches for waste.

use crate::{
    contents,
    ledger::{Charge, Key, Ledger, Origin},
    output::Output,
    repeats::{Data, Purpose, Repeats, Transfer},
    timeline::{Span, Timeline, Topic},
    usage::{Reach, Resend, Usage},
};
use omptarget_ffi as ffi;
use omptarget_listener::{
    Clauses, ConstructKind, Copying, Event, HOST, Item, Launching, MemoryKind, Name, Place, Runtime, What,
};
use omptarget_profile_file::{Operation, WasteKind};
use std::{
    cell::Cell,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// The items that a pointer on the device may lead to.
const POINTED_AT: u32 = (ffi::TGT_MAP_PTR_AND_OBJ | ffi::TGT_MAP_ATTACH) as u32 | Item::CAPTURE;
/// A compiler gives none of these to an item that the region does not mention.
const REACHES_KERNEL: u32 = ffi::TGT_MAP_TARGET_PARAM as u32 | Item::MEMBER | Item::MAPPER_SPAN | POINTED_AT;

thread_local! {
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

#[derive(Default)]
struct Books {
    ledger: Ledger,
    timeline: Timeline,
    repeats: Repeats,
    usage: Usage,
}

pub struct Recorder {
    pub runtime: &'static Runtime,
    pub output: Output,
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
        Self { runtime, output, books: Mutex::new(books) }
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hear(&self, event: &Event<'_>) {
        let at = |address| Place { device: event.device, address };
        match &event.what {
            What::ConstructBegan { .. } => {
                CONSTRUCT_BEGAN.set(self.output.now());
                OPERATION_BEGAN.set(CONSTRUCT_BEGAN.get());
            }
            What::ConstructEnded { kind } => self.end_construct(event, *kind),
            What::Entered(clauses) => self.enter(event, clauses),
            What::CopyBegan(copy) if event.device != HOST => self.begin_copy(copy),
            What::CopyEnded(copy) if event.device != HOST => self.end_copy(event, copy),
            What::LaunchBegan(_) | What::Allocating => OPERATION_BEGAN.set(self.output.now()),
            What::LaunchEnded(launch) => self.end_launch(event, launch),
            What::Allocated { kind, address, size } => self.end_allocation(event, *kind, at(*address), *size),
            What::Unmapping { touch, .. } => self.free(at(touch.address)),
            What::Freed { address, .. } => self.free(at(*address)),
            What::Revealed { address } => self.books().widen_reach(at(*address), Reach::Foreign),
            What::ImageUnloaded { .. } => self.books().forget_addresses(),
            // A construct that fails aborts the program.
            What::Failed { .. } if event.caller.routine.as_str().is_empty() => self.write(),
            What::ProgramEnded => self.write(),
            _ => {}
        }
    }

    /// The operation that this thread has just finished.
    fn lap(&self, device: i32, bytes: usize) -> Span {
        let began = OPERATION_BEGAN.get();
        let nanoseconds = self.output.now() - began;
        Span { topic: Topic::Row(0), began, nanoseconds, bytes: bytes as u64, thread: thread(), device }
    }

    fn key(&self, event: &Event<'_>, operation: Operation, name: Name) -> Key {
        Key { origin: Origin::of(event.caller, self.runtime), name, operation }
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
        let (span, site) = (self.lap(event.device, 0), event.caller.site);
        let known = self.books().timeline.find_place(site);
        let place = known.unwrap_or_else(|| {
            let place = Origin::Construct(site).place(self.runtime);
            self.books().timeline.add_place(site, place)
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
            books.allocate(Place { device, address: touch.address }, purpose, charge);
            span.began += span.nanoseconds;
        }
        const RETURNED: u32 = ffi::TGT_MAP_RETURN_PARAM as u32;
        for item in items.iter().filter(|item| item.touch != 0 && item.kind & (POINTED_AT | RETURNED) != 0) {
            let reach = if item.kind & RETURNED != 0 { Reach::Foreign } else { Reach::Indirect };
            self.books().widen_reach(Place { device, address: touches[item.touch as usize].address }, reach);
        }
    }

    fn end_allocation(&self, event: &Event<'_>, kind: MemoryKind, at: Place, size: usize) {
        let span = self.lap(at.device, size);
        let key = self.key(event, Operation::Allocation, Name::default());
        let (mut books, charge) = self.record(key, span);
        books.allocate(at, Purpose::Block { device: at.device, size, origin: key.origin }, charge);
        if kind != MemoryKind::Device {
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
        for item in items.iter().filter(|item| item.touch != 0 && item.kind & REACHES_KERNEL != 0) {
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
            Some((data, hash)) => books.transfer(copy, data, hash, charge),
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

impl Books {
    fn forget_addresses(&mut self) {
        self.ledger.forget_addresses();
        self.timeline.forget_addresses();
    }

    fn serial_at(&mut self, at: Place) -> Option<u64> {
        self.usage.find(at, &mut self.ledger).map(|storage| storage.serial)
    }

    fn widen_reach(&mut self, at: Place, reach: Reach) {
        self.usage.widen_reach(at, reach, &mut self.ledger);
    }

    fn allocate(&mut self, at: Place, purpose: Purpose, charge: Charge) {
        self.usage.add(at, purpose, charge, self.repeats.note_allocation(purpose));
    }

    fn free(&mut self, at: Place) -> Vec<Resend> {
        let Some(storage) = self.usage.remove(at, &mut self.ledger) else { return Vec::new() };
        self.repeats.note_free(storage.purpose);
        storage.resends
    }

    fn transfer(&mut self, copy: &Copying, data: Data, hash: u64, charge: Charge) {
        let is_upload = copy.from.device == HOST;
        let device_side = if is_upload { copy.to } else { copy.from };
        let is_idle = OVERWRITTEN.get() == Some(hash);
        let storage = self.serial_at(device_side);
        match self.repeats.last_transfer(&data) {
            _ if is_idle && !is_upload => self.ledger.waste(WasteKind::ReturnedUnchanged, charge),
            Some(last) if is_idle && last.was_upload && last.storage != storage => {
                if let Some(storage) = self.usage.find(copy.to, &mut self.ledger) {
                    storage.add_resend(Resend { copy: *copy, hash, charge });
                }
            }
            Some(last) if is_idle && last.was_upload => self.ledger.waste(WasteKind::SentAgain, charge),
            Some(_) if is_idle => self.ledger.waste(WasteKind::SentBack, charge),
            _ if is_upload => {
                let end = copy.to.address + if copy.rows == 1 { copy.width } else { 0 };
                self.usage.note_upload(copy.to, copy.to.address..end, charge, &mut self.ledger);
            }
            _ => self.usage.note_download(copy.from, &mut self.ledger),
        }
        self.repeats.note_transfer(data, Transfer { hash, was_upload: is_upload, storage });
    }
}
