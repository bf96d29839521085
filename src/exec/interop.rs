//! The `interop` construct: a device's native handles for a foreign runtime, and their properties.

use crate::{
    base::{Error, Result, host_memory::NULL_PAGE},
    device::{Device, plugin::Handles},
};
use omptarget_support::lock::Lock;
use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char, c_void},
    mem,
    sync::Arc,
};

pub type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void);

pub struct Object {
    device: &'static Device,
    has_queue: bool,
    /// `None` once it is destroyed.
    handles: Lock<Option<Handles>>,
    native: omptarget_ffi::__tgt_interop,
    /// To be called after the next synchronisation, with their data.
    callbacks: Lock<Vec<(Callback, usize)>>,
}

// SAFETY: the handles are a driver's, which any thread may use, and the texts are static.
unsafe impl Send for Object {}
// SAFETY: what can change is under a lock.
unsafe impl Sync for Object {}

/// By address, which is the program's handle. A handle that is not here is never followed.
static OBJECTS: Lock<BTreeMap<usize, Arc<Object>>> = Lock::new(BTreeMap::new());

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> impl Sized {
    OBJECTS.lock()
}

pub fn create(device: &'static Device, preferred_runtime: i32, has_queue: bool) -> Result<usize> {
    device.finish_backlog();
    let handles = device.driver().create_interop(preferred_runtime, has_queue)?;
    let (native, handles) = (handles.native, Lock::new(Some(handles)));
    let object = Arc::new(Object { device, has_queue, native, handles, callbacks: Lock::default() });
    let handle = Arc::as_ptr(&object) as usize;
    OBJECTS.lock().insert(handle, object);
    Ok(handle)
}

pub fn find(handle: usize) -> Result<Arc<Object>> {
    let object = OBJECTS.lock().get(&handle).cloned();
    object.ok_or_else(|| Error::bad_argument(format_args!("{handle:#x} is not a live interop object")))
}

/// Waits for the device's backlog, and for the foreign work on the object's queue.
pub fn synchronize(handle: usize) -> Result<()> {
    let object = find(handle)?;
    object.device.finish_backlog();
    if let Some(handles) = object.handles.lock().as_mut().filter(|_| object.has_queue) {
        object.device.driver().sync_interop(handles)?;
    }
    let callbacks = mem::take(&mut *object.callbacks.lock());
    for (callback, data) in callbacks {
        // SAFETY: the program gave this function and its data for this object.
        unsafe { callback(handle as *mut c_void, data as *mut c_void) };
    }
    Ok(())
}

pub fn destroy(handle: usize) -> Result<()> {
    synchronize(handle)?;
    let object = OBJECTS.lock().remove(&handle);
    let handles = object.and_then(|object| Some((object.device, object.handles.lock().take()?)));
    handles.map_or(Ok(()), |(device, handles)| device.driver().destroy_interop(handles))
}

/// Synchronises the objects that have completion callbacks.
pub fn synchronize_awaited() -> Result<()> {
    let is_awaited =
        |(&handle, object): (&usize, &Arc<Object>)| (!object.callbacks.lock().is_empty()).then_some(handle);
    let awaited: Vec<usize> = OBJECTS.lock().iter().filter_map(is_awaited).collect();
    awaited.into_iter().filter(|&handle| find(handle).is_ok()).try_for_each(synchronize)
}

#[derive(Debug, Clone, Copy)]
pub enum Value {
    Int(isize),
    Pointer(*mut c_void),
    /// A handle that is a number, such as a device's index. It can be had as an integer or as a pointer.
    Index(usize),
    Text(*const c_char),
    Missing,
}

pub struct Property {
    pub name: &'static CStr,
    /// Its C type, or null.
    pub description: *const c_char,
    pub value: Value,
}

impl Object {
    pub fn add_callback(&self, callback: Callback, data: usize) {
        self.callbacks.lock().push((callback, data));
    }

    /// `id` is an `omp_interop_property_t`. There are none beyond the specification's.
    pub fn property(&self, id: i32) -> Option<Property> {
        let native = &self.native;
        let int = |name, value: i32| Property { name, description: c"int".as_ptr(), value: Value::Int(value as isize) };
        let text = |name, text: *const c_char| Property {
            name,
            description: c"const char *".as_ptr(),
            value: Value::Text(if text.is_null() { c"unknown".as_ptr() } else { text }),
        };
        let handle = |name, description: *const c_char, handle: *mut c_void| {
            let value = if handle.is_null() && description.is_null() { Value::Missing } else { Value::Pointer(handle) };
            Property { name, description, value }
        };
        Some(match id {
            -1 => int(c"fr_id", native.runtime_id),
            -2 => text(c"fr_name", native.runtime_name),
            -3 => int(c"vendor", native.vendor_id),
            -4 => text(c"vendor_name", native.vendor_name),
            -5 => int(c"device_num", self.device.number()),
            -6 => handle(c"platform", native.platform_type, native.platform),
            -7 if !native.device_type.is_null() && (native.device as usize) < NULL_PAGE => Property {
                name: c"device",
                description: native.device_type,
                value: Value::Index(native.device as usize),
            },
            -7 => handle(c"device", native.device_type, native.device),
            -8 => handle(c"device_context", native.context_type, native.context),
            -9 if self.has_queue => handle(c"targetsync", native.queue_type, native.queue),
            -9 => Property { name: c"targetsync", description: native.queue_type, value: Value::Missing },
            _ => return None,
        })
    }
}
