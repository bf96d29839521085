//! Device tracing: records in buffers that the tool provides, and the entry points by which it reads them.
//!
//! A cursor is a record's address.

use super::function;
use crate::{abi::libomp, device::device_table};
use omptarget_ffi::{self as ffi, ompt_record};
use omptarget_support::lock::Lock;
use once_cell::race::OnceBox;
use std::{
    any::Any,
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

pub const DOCUMENTATION: &CStr =
    c"Traces targets, data operations and kernels as ompt_record_ompt_t, timed on the host in nanoseconds.";
const RECORD: usize = size_of::<ompt_record>();
/// Each event that is traced, and its EMI form, by which a tool may also ask for it.
const TRACED: [(u32, u32); 3] = [
    (ffi::OMPT_TARGET, ffi::OMPT_TARGET_EMI),
    (ffi::OMPT_DATA_OP, ffi::OMPT_DATA_OP_EMI),
    (ffi::OMPT_SUBMIT, ffi::OMPT_SUBMIT_EMI),
];

/// Memory of the tool's, with records from `first` up to `next`.
struct Buffer {
    start: usize,
    first: usize,
    next: usize,
    end: usize,
    complete: ffi::ompt_on_buffer_complete,
}

impl Buffer {
    fn has_room(&self) -> bool {
        self.next + RECORD <= self.end
    }
}

#[derive(Default)]
struct State {
    /// A bit for each event.
    enabled: u64,
    is_paused: bool,
    request: ffi::ompt_on_buffer_request,
    complete: ffi::ompt_on_buffer_complete,
    /// It has room for a record.
    buffer: Option<Buffer>,
}

/// What a tool holds as its `ompt_device_t`. The tool is never called under the lock.
pub struct Trace {
    device: i32,
    is_open: AtomicBool,
    state: Lock<State>,
}

static TRACES: [OnceBox<Trace>; device_table::MAX_DEVICES] = [const { OnceBox::new() }; device_table::MAX_DEVICES];

pub fn of(device: i32) -> &'static Trace {
    TRACES[device as usize].get_or_init(|| Box::new(Trace { device, is_open: false.into(), state: Lock::default() }))
}

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> Box<dyn Any> {
    Box::new(TRACES.iter().filter_map(OnceBox::get).map(|trace| trace.state.lock()).collect::<Vec<_>>())
}

pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Trace {
    /// Returns whether it was closed.
    pub fn open(&self) -> bool {
        !self.is_open.load(Ordering::Acquire) && !self.is_open.swap(true, Ordering::AcqRel)
    }

    /// Stops tracing, and returns whether it was open.
    pub fn close(&self) -> bool {
        stop_trace(Some(self));
        self.is_open.swap(false, Ordering::AcqRel)
    }

    pub fn add(&self, event: u32, time: u64, target_id: u64, body: ffi::ompt_record_body) {
        let mut state = self.state.lock();
        let mut forms = TRACED.into_iter().filter(|forms| forms.0 == event).flat_map(<[u32; 2]>::from);
        let Some(event) = forms.find(|event| state.enabled & 1 << event != 0) else { return };
        let Some(request) = state.request.filter(|_| !state.is_paused) else { return };
        let mut buffer = state.buffer.take();
        if buffer.is_none() {
            let complete = state.complete;
            drop(state);
            let (mut start, mut size) = (0, 0);
            // SAFETY: it is the tool's function for this.
            unsafe { request(self.device, &mut start, &mut size) };
            let first = start.next_multiple_of(align_of::<ompt_record>());
            buffer = (start != 0).then_some(Buffer { start, first, next: first, end: start + size, complete });
            state = self.state.lock();
        }
        let Some(mut buffer) = buffer else { return };
        if buffer.has_room() {
            // SAFETY: the call has no precondition, and the place is aligned and in the buffer.
            unsafe {
                let thread_id = libc::syscall(libc::SYS_gettid) as u64;
                (buffer.next as *mut ompt_record).write(ompt_record { event, time, thread_id, target_id, body });
            }
            buffer.next += RECORD;
        }
        // Meanwhile another thread may have got a buffer too, or stopped the trace.
        if buffer.has_room() && state.buffer.is_none() && state.request.is_some() {
            state.buffer = Some(buffer);
        } else {
            drop(state);
            self.hand_back(Some(buffer));
        }
    }

    fn hand_back(&self, buffer: Option<Buffer>) {
        if let Some(Buffer { start, first, next, complete: Some(complete), .. }) = buffer {
            let bytes = if next == first { 0 } else { next - start };
            // SAFETY: it is the tool's function for this, and the runtime is done with the buffer.
            unsafe { complete(self.device, start, bytes, first as u64, 1) };
        }
    }
}

extern "C" fn set_trace_ompt(trace: Option<&Trace>, enable: c_uint, event: c_uint) -> u32 {
    let Some(trace) = trace else { return ffi::OMPT_SET_ERROR };
    let chosen = TRACED.into_iter().flat_map(<[u32; 2]>::from).filter(|&traced| event == 0 || event == traced);
    let bits = chosen.fold(0, |bits, event| bits | 1 << event);
    let mut state = trace.state.lock();
    state.enabled = if enable != 0 { state.enabled | bits } else { state.enabled & !bits };
    if bits == 0 { ffi::OMPT_SET_NEVER } else { ffi::OMPT_SET_ALWAYS }
}

extern "C" fn start_trace(
    trace: Option<&Trace>,
    request: ffi::ompt_on_buffer_request,
    complete: ffi::ompt_on_buffer_complete,
) -> c_int {
    let Some(trace) = trace.filter(|_| request.is_some() && complete.is_some()) else { return 0 };
    let mut state = trace.state.lock();
    (state.request, state.complete, state.is_paused) = (request, complete, false);
    1
}

extern "C" fn pause_trace(trace: Option<&Trace>, begins_pause: c_int) -> c_int {
    trace.map(|trace| trace.state.lock().is_paused = begins_pause != 0).is_some().into()
}

extern "C" fn flush_trace(trace: Option<&Trace>) -> c_int {
    let Some(trace) = trace else { return 0 };
    let buffer = trace.state.lock().buffer.take();
    trace.hand_back(buffer);
    1
}

extern "C" fn stop_trace(trace: Option<&Trace>) -> c_int {
    trace.inspect(|trace| trace.state.lock().request = None);
    flush_trace(trace)
}

extern "C" fn advance_buffer_cursor(
    _: *const Trace,
    buffer: usize,
    size: usize,
    current: u64,
    next: Option<&mut u64>,
) -> c_int {
    let following = current + RECORD as u64;
    next.filter(|_| following + RECORD as u64 <= (buffer + size) as u64).map(|next| *next = following).is_some().into()
}

extern "C" fn get_record_type(_: usize, current: u64) -> u32 {
    if current == 0 { ffi::OMPT_RECORD_INVALID } else { ffi::OMPT_RECORD_OMPT }
}

extern "C" fn get_record_ompt(_: usize, current: u64) -> *mut ompt_record {
    current as *mut ompt_record
}

extern "C" fn get_device_time(_: *const Trace) -> u64 {
    now()
}

/// To the clock of `omp_get_wtime`.
extern "C" fn translate_time(_: *const Trace, time: u64) -> f64 {
    static OFFSET: OnceBox<f64> = OnceBox::new();
    let offset = OFFSET.get_or_init(|| {
        // SAFETY: the specification gives the name this type.
        let wtime: Option<extern "C" fn() -> f64> = unsafe { function(libomp::symbol(c"omp_get_wtime")) };
        Box::new(wtime.map_or(0.0, |wtime| wtime() - now() as f64 * 1e-9))
    });
    offset + time as f64 * 1e-9
}

/// There are no native records, so their entry points are absent.
///
/// # Safety
/// `name` is a C string.
pub unsafe extern "C" fn lookup(name: *const c_char) -> *mut c_void {
    // SAFETY: the name is a C string by this function's contract.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ompt_set_trace_ompt" => set_trace_ompt as _,
        b"ompt_start_trace" => start_trace as _,
        b"ompt_pause_trace" => pause_trace as _,
        b"ompt_flush_trace" => flush_trace as _,
        b"ompt_stop_trace" => stop_trace as _,
        b"ompt_advance_buffer_cursor" => advance_buffer_cursor as _,
        b"ompt_get_record_type" => get_record_type as _,
        b"ompt_get_record_ompt" => get_record_ompt as _,
        b"ompt_get_device_time" => get_device_time as _,
        b"ompt_translate_time" => translate_time as _,
        _ => ptr::null_mut(),
    }
}
