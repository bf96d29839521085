//! The `interop` construct and its property routines.
//!
//! `nowait` allows the construct to be deferred but does not require it, so each form waits for its dependences here.

use super::{routine, status};
use crate::{
    abi::{device_clause, libomp},
    base::{Error, Result, Site},
    events::Caller,
    exec::{
        Report,
        interop::{self, Callback, Property, Value},
    },
};
use omptarget_ffi::{
    __tgt_dependences as Pack, __tgt_interop_context as Context, __tgt_interop_preference as Preference, ident_t,
    kmp_depend_info as Dependence,
};
use std::{
    ffi::{c_char, c_int, c_void},
    mem, ptr, slice,
};

/// An `omp_interop_t`; null is `omp_interop_none`.
type Handle = *mut c_void;

/// # Safety
/// `first` is null, or leads to `count` values that last while the result is used.
unsafe fn list<'a, T>(first: *const T, count: i32) -> &'a [T] {
    // SAFETY: a pointer that is not null leads to that many, by this function's contract.
    if first.is_null() || count <= 0 { &[] } else { unsafe { slice::from_raw_parts(first, count as usize) } }
}

/// Waits for the dependences, then does the work or aborts.
fn construct<T>(location: *const ident_t, dependences: &[Dependence], work: impl FnOnce() -> Result<T>) -> T {
    libomp::wait_for(dependences);
    work().unwrap_or_else(|error| error.abort(Caller { site: Site::new(location), ..Caller::default() }))
}

/// # Safety
/// `pack` is null or a compiler's.
unsafe fn unpacked(pack: *const Pack) -> Vec<Dependence> {
    // SAFETY: a compiler's pack is readable, and has two lists with their lengths.
    let lists =
        unsafe { pack.as_ref().map(|all| [list(all.list, all.count), list(all.noalias_list, all.noalias_count)]) };
    lists.unwrap_or_default().concat()
}

/// The host has no handles, so it gets `omp_interop_none`.
fn create(device: i64, preferred_runtime: i32, has_queue: bool) -> Result<Handle> {
    let Some(device) = device_clause::resolve(device)?.device() else { return Ok(ptr::null_mut()) };
    Ok(interop::create(device, preferred_runtime, has_queue)? as Handle)
}

fn unless_none(handle: Handle, work: fn(usize) -> Result<()>) -> Result<()> {
    if handle.is_null() { Ok(()) } else { work(handle as usize) }
}

macro_rules! constructs {
    ($($name:ident($object:ident, $device:ident $(, $kind:ident)?) $work:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            location: *const ident_t, _thread: i32, $object: *mut Handle, $($kind: i32,)? $device: i32, count: i32,
            dependences: *const Dependence,
        ) {
            // SAFETY: compilers pass the address of the interop variable, and `count` dependences.
            let ($object, dependences) = unsafe { (&mut *$object, list(dependences, count)) };
            construct(location, dependences, || $work)
        }
    )*};
}

constructs! {
    // Given both `target` and `targetsync`, Clang passes only the first, so every object gets a queue.
    __tgt_interop_init(object, device, _kind) create(device.into(), 0, true).map(|new| *object = new);
    __tgt_interop_use(object, _device) unless_none(*object, interop::synchronize);
    __tgt_interop_destroy(object, _device) unless_none(mem::take(object), interop::destroy);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_get(
    location: *const ident_t,
    kind: i32,
    device: i64,
    count: i32,
    preferences: *const Preference,
    _context: *const Context,
    pack: *const Pack,
) -> Handle {
    const TARGET: i32 = 0;
    // SAFETY: compilers pass the preferences and the dependences.
    unsafe {
        let preferred = list(preferences, count).first().map_or(0, |preference| preference.runtime);
        construct(location, &unpacked(pack), || create(device, preferred, kind != TARGET))
    }
}

/// The forms of LLVM 22, which return a status.
macro_rules! actions {
    ($($name:ident: $label:literal, $work:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            _: *const ident_t, object: Handle, _: *const Context, pack: *const Pack,
        ) -> c_int {
            // SAFETY: compilers pass null or their pack of dependences.
            libomp::wait_for(&unsafe { unpacked(pack) });
            status($label, |_| unless_none(object, $work))
        }
    )*};
}

actions! {
    __tgt_interop_use60: "interop use", interop::synchronize;
    __tgt_interop_release: "interop destroy", interop::destroy;
}

#[unsafe(no_mangle)]
pub extern "C" fn ompx_interop_add_completion_callback(
    object: Handle,
    callback: Option<Callback>,
    data: *mut c_void,
) -> c_int {
    status("ompx_interop_add_completion_callback", |_| {
        let callback = callback.ok_or_else(|| Error::bad_argument("the callback is a null pointer"))?;
        interop::find(object as usize).map(|object| object.add_callback(callback, data as usize))
    })
}

/// libomp 22 calls this at `taskwait` and at barriers.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_target_sync(_: *const ident_t, _thread: c_int, _task: *mut c_void, _event: *mut c_void) {
    routine("__tgt_target_sync", (), |_| interop::synchronize_awaited());
}

/// `omp_interop_rc_t`.
#[derive(Debug, Clone, Copy)]
enum Code {
    NoValue = 1,
    Success = 0,
    Empty = -1,
    OutOfRange = -2,
    IsInt = -3,
    IsPointer = -4,
    IsText = -5,
    Other = -6,
}

fn property(object: Handle, id: c_int) -> std::result::Result<Property, Code> {
    if object.is_null() {
        return Err(Code::Empty);
    }
    routine("omp_get_interop", Err(Code::Other), |_| {
        Ok(interop::find(object as usize)?.property(id).ok_or(Code::OutOfRange))
    })
}

/// `pick` takes the value if it has the routine's type.
///
/// # Safety
/// `code` is null or writable.
unsafe fn query<T>(object: Handle, id: c_int, code: *mut c_int, pick: fn(Value) -> Option<T>) -> Option<T> {
    let picked = property(object, id).and_then(|property| {
        pick(property.value).ok_or(match property.value {
            Value::Int(_) | Value::Index(_) => Code::IsInt,
            Value::Pointer(_) => Code::IsPointer,
            Value::Text(_) => Code::IsText,
            Value::Missing => Code::NoValue,
        })
    });
    // SAFETY: a pointer that is not null is writable, by this function's contract.
    if let Some(code) = unsafe { code.as_mut() } {
        *code = *picked.as_ref().err().unwrap_or(&Code::Success) as c_int;
    }
    picked.ok()
}

macro_rules! queries {
    ($($name:ident -> $result:ty { $($variant:pat => $value:expr),* })*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(object: Handle, id: c_int, code: *mut c_int) -> $result {
            let pick = |value| match value {
                $($variant => Some($value),)*
                _ => None,
            };
            // SAFETY: the specification has the program pass null or a place for the code.
            unsafe { query(object, id, code, pick) }.unwrap_or_default()
        }
    )*};
}

queries! {
    omp_get_interop_int -> isize { Value::Int(number) => number, Value::Index(index) => index as isize }
    omp_get_interop_ptr -> *mut c_void { Value::Pointer(pointer) => pointer, Value::Index(index) => index as *mut c_void }
    omp_get_interop_str -> *const c_char { Value::Text(text) => text }
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_name(object: Handle, id: c_int) -> *const c_char {
    property(object, id).map_or(ptr::null(), |property| property.name.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_type_desc(object: Handle, id: c_int) -> *const c_char {
    property(object, id).map_or(ptr::null(), |property| property.description)
}

/// Counts the properties beyond the specification's.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_num_interop_properties(_object: Handle) -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_rc_desc(_object: Handle, code: c_int) -> *const c_char {
    let texts = [
        (Code::NoValue, c"the property has no value"),
        (Code::Success, c"success"),
        (Code::Empty, c"the object is omp_interop_none"),
        (Code::OutOfRange, c"there is no such property"),
        (Code::IsInt, c"the property is an integer: use omp_get_interop_int"),
        (Code::IsPointer, c"the property is a pointer: use omp_get_interop_ptr"),
        (Code::IsText, c"the property is a string: use omp_get_interop_str"),
        (Code::Other, c"the object is not a live interop object"),
    ];
    texts.iter().find(|text| text.0 as c_int == code).map_or(ptr::null(), |text| text.1.as_ptr())
}

/// The name by which libomp looks for the routine above.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_rec_desc(object: Handle, code: c_int) -> *const c_char {
    omp_get_interop_rc_desc(object, code)
}
