//! The callbacks for constructs, data operations and kernels, and their trace records.
//!
//! A tool that has both forms of a callback gets the EMI one. Arguments follow LLVM's runtime, which tools expect.
//! libomp answers `ompt_set_never` for the map callbacks, so they are never called.

use super::{call, devices, tasks::Tasks, trace};
use crate::{
    base::stack::{self, Asker},
    device::device_table,
    events::{Caller, ConstructKind, Copying, Event, Launching, Place},
    map::{Flags, Reference},
};
use omptarget_ffi::{self as ffi, OMPT_BEGIN, OMPT_END};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    mem::ManuallyDrop,
    sync::atomic::{AtomicU64, Ordering},
};

/// The construct and the operation that a thread is in. The tool writes to the two cells that it gets pointers to.
#[derive(Default)]
struct Current {
    is_deferred: Cell<bool>,
    tasks: Cell<Tasks>,
    /// The construct's allocations that the tool has not heard of. With no destructor, it still works at exit.
    allocations: RefCell<ManuallyDrop<VecDeque<DataOp>>>,
    target_id: Cell<u64>,
    target_data: Cell<ffi::ompt_data>,
    /// 0 outside a construct.
    construct_code: Cell<usize>,
    operation_id: Cell<u64>,
    operation_code: Cell<usize>,
    operation_began: Cell<u64>,
}

thread_local! {
    static CURRENT: Current = Current::default();
}

fn new_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// A data operation. A side without a device number is `None`.
#[derive(Clone, Copy)]
struct DataOp {
    device: i32,
    op: u32,
    from: Place,
    to: Option<Place>,
    bytes: usize,
}

impl DataOp {
    fn from_host(op: u32, device: i32, host: usize, address: usize, bytes: usize) -> Self {
        let to = Some(Place { device: Some(device), address });
        Self { device, op, from: Place { device: None, address: host }, to, bytes }
    }

    fn delete(device: i32, address: usize) -> Self {
        Self { device, op: ffi::OMPT_OP_DELETE, from: Place { device: Some(device), address }, to: None, bytes: 0 }
    }

    fn copy(copy: &Copying) -> Option<Self> {
        let op = if copy.from.device.is_some() { ffi::OMPT_OP_FROM_DEVICE } else { ffi::OMPT_OP_TO_DEVICE };
        Some(Self { device: copy.device()?, op, from: copy.from, to: Some(copy.to), bytes: copy.size })
    }
}

pub fn listen(event: &Event<'_>) {
    CURRENT.with(|current| match *event {
        Event::ConstructBegan { device, kind, caller, .. } => current.construct(OMPT_BEGIN, device, kind, caller),
        Event::ConstructEnded { device, kind, caller } => {
            current.tell_allocations(None);
            current.construct(OMPT_END, device, kind, caller)
        }
        Event::Entered { device, references, .. } => {
            let new = references.iter().filter(|reference| reference.flags.contains(Flags::STORED));
            let allocation =
                |new: &Reference| DataOp::from_host(ffi::OMPT_OP_ALLOC, device, new.begin, new.device(), new.size());
            current.allocations.borrow_mut().extend(new.map(allocation));
        }
        Event::Unmapping { device, reference, .. } => current.done(DataOp::delete(device, reference.device())),
        Event::CopyBegan { copy, caller } => {
            current.tell_allocations(Some(copy).filter(|copy| !copy.attaches));
            current.is_deferred.set(caller.nowait);
            DataOp::copy(copy).into_iter().for_each(|op| current.data_op(OMPT_BEGIN, op))
        }
        Event::CopyEnded { copy, .. } => DataOp::copy(copy).into_iter().for_each(|op| current.data_op(OMPT_END, op)),
        Event::LaunchBegan { launch, .. } => {
            current.tell_allocations(None);
            current.submit(OMPT_BEGIN, launch)
        }
        Event::LaunchEnded { launch, .. } => current.submit(OMPT_END, launch),
        Event::Allocated { device, address, size, .. } => {
            current.done(DataOp::from_host(ffi::OMPT_OP_ALLOC, device, 0, address, size))
        }
        Event::Freed { device, address, .. } => current.done(DataOp::delete(device, address)),
        Event::Filled { device, address, size, caller } => {
            current.is_deferred.set(caller.nowait);
            current.done(DataOp::from_host(ffi::OMPT_OP_MEMSET, device, 0, address, size))
        }
        Event::Associated { device, mapping } => {
            let size = mapping.end - mapping.begin;
            current.done(DataOp::from_host(ffi::OMPT_OP_ASSOCIATE, device, mapping.begin, mapping.device, size));
        }
        Event::Disassociated { device, mapping } => {
            current.done(DataOp::from_host(ffi::OMPT_OP_DISASSOCIATE, device, mapping.begin, 0, 0))
        }
        _ => {}
    });
}

impl Current {
    /// Records carry the tool's own id for the construct, if it has given one.
    fn recorded_target(&self) -> u64 {
        Some(self.target_data.get()).filter(|&own| own != 0).unwrap_or(self.target_id.get())
    }

    fn construct(&self, endpoint: u32, device: i32, kind: ConstructKind, caller: Caller) {
        if endpoint == OMPT_BEGIN {
            devices::initialize(device);
            self.is_deferred.set(caller.nowait);
            self.tasks.set(Tasks::of_this_thread(caller.nowait));
            self.target_id.set(new_id());
            self.construct_code.set(stack::return_address(Asker::Runtime));
        }
        let kind = match kind {
            ConstructKind::Target => ffi::OMPT_KIND_TARGET,
            ConstructKind::EnterData => ffi::OMPT_KIND_ENTER_DATA,
            ConstructKind::ExitData => ffi::OMPT_KIND_EXIT_DATA,
            ConstructKind::Update => ffi::OMPT_KIND_UPDATE,
        } + if caller.nowait { ffi::OMPT_KIND_NOWAIT } else { 0 };
        let Tasks { generating: task, target: target_task } = self.tasks.get();
        let (code, id, data) = (self.construct_code.get(), self.target_id.get(), self.target_data.as_ptr());
        let emi = call!(OMPT_TARGET_EMI as ompt_on_target_emi(kind, endpoint, device, task, target_task, data, code));
        if emi.is_none() {
            self.target_data.set(id);
            call!(OMPT_TARGET as ompt_on_target(kind, endpoint, device, task, id, code));
        }
        // SAFETY: libomp keeps a task's data while it or a child of it runs.
        let (task_id, target_id) = (unsafe { task.as_ref() }.copied().unwrap_or(0), self.recorded_target());
        let target = ffi::ompt_target_record { kind, endpoint, device, task_id, target_id, code };
        trace::of(device).add(ffi::OMPT_TARGET, trace::now(), target_id, ffi::ompt_record_body { target });
        if endpoint == OMPT_END {
            self.target_id.set(0);
            self.target_data.set(0);
            self.construct_code.set(0);
            self.is_deferred.set(false);
        }
    }

    /// The runtime allocates for a whole construct first, but tools expect each allocation just before its upload. So
    /// this tells those up to the one that `copy` fills, or else all.
    fn tell_allocations(&self, copy: Option<&Copying>) {
        let holds =
            |it: &DataOp, copy: &Copying| it.to.is_some_and(|to| copy.to.address.wrapping_sub(to.address) < it.bytes);
        let count = match copy {
            Some(copy) => self.allocations.borrow().iter().position(|it| holds(it, copy)).map_or(0, |last| last + 1),
            None => self.allocations.borrow().len(),
        };
        // The tool is not called while the list is borrowed.
        let next = || self.allocations.borrow_mut().pop_front();
        std::iter::from_fn(next).take(count).for_each(|allocation| self.done(allocation));
        if copy.is_none() {
            self.allocations.borrow_mut().shrink_to_fit();
        }
    }

    fn begin_operation(&self, device: i32) {
        devices::initialize(device);
        self.operation_id.set(new_id());
        let in_construct = Some(self.construct_code.get()).filter(|&code| code != 0);
        self.operation_code.set(in_construct.unwrap_or_else(|| stack::return_address(Asker::Runtime)));
    }

    /// Reports both ends of an operation that has only one event.
    fn done(&self, operation: DataOp) {
        self.data_op(OMPT_BEGIN, operation);
        self.data_op(OMPT_END, operation);
    }

    fn data_op(&self, endpoint: u32, DataOp { device, op, from, to, bytes }: DataOp) {
        let end_time = trace::now();
        if endpoint == OMPT_BEGIN {
            self.begin_operation(device);
        }
        let side = |place: Place| (place.address, place.device.unwrap_or_else(|| device_table::count() as i32));
        let ((from, from_device), (to, to_device)) = (side(from), to.map_or((0, -1), side));
        let task = Tasks::target_of_this_thread(self.is_deferred.get());
        let (data, id) = (self.target_data.as_ptr(), self.operation_id.as_ptr());
        let (code, target_id) = (self.operation_code.get(), self.recorded_target());
        let emi = call! {
            OMPT_DATA_OP_EMI as
            ompt_on_data_op_emi(endpoint, task, data, id, op, from, from_device, to, to_device, bytes, code)
        };
        let id = self.operation_id.get();
        if endpoint == OMPT_END {
            // An asynchronous routine has only this operation.
            self.is_deferred.set(self.is_deferred.get() && self.target_id.get() != 0);
            let data_op = ffi::ompt_data_op_record { id, op, from, from_device, to, to_device, bytes, end_time, code };
            return self.record(device, ffi::OMPT_DATA_OP, ffi::ompt_record_body { data_op });
        }
        if emi.is_none() {
            call!(OMPT_DATA_OP as ompt_on_data_op(target_id, id, op, from, from_device, to, to_device, bytes, code));
        }
        self.operation_began.set(trace::now());
    }

    fn submit(&self, endpoint: u32, launch: &Launching<'_>) {
        let end_time = trace::now();
        if endpoint == OMPT_BEGIN {
            self.begin_operation(launch.device);
        }
        let (teams, data, id) = (launch.teams, self.target_data.as_ptr(), self.operation_id.as_ptr());
        let emi = call!(OMPT_SUBMIT_EMI as ompt_on_submit_emi(endpoint, data, id, teams));
        let (target_id, id) = (self.recorded_target(), self.operation_id.get());
        if endpoint == OMPT_END {
            // Plugins do not tell how many teams they have started.
            let kernel = ffi::ompt_kernel_record { id, requested_teams: teams, granted_teams: 0, end_time };
            return self.record(launch.device, ffi::OMPT_SUBMIT, ffi::ompt_record_body { kernel });
        }
        if emi.is_none() {
            call!(OMPT_SUBMIT as ompt_on_submit(target_id, id, teams));
        }
        self.operation_began.set(trace::now());
    }

    fn record(&self, device: i32, event: u32, body: ffi::ompt_record_body) {
        trace::of(device).add(event, self.operation_began.get(), self.recorded_target(), body);
    }
}
