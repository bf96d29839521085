//! The callbacks for a device's start and end, and for its images.

use super::{call, trace};
use crate::{device::device_table, events::Event};
use omptarget_ffi as ffi;
use std::{ffi::CString, ptr};

pub fn listen(event: &Event<'_>) {
    const UNKNOWN: usize = usize::MAX;
    match *event {
        Event::DeviceStarted { device, .. } => initialize(device),
        Event::ImageLoaded { device, binary, image, .. } => {
            initialize(device);
            let (module, start) = (binary as u64, image.as_ptr().cast());
            let (file, size) = (ptr::null(), image.len());
            call!(OMPT_DEVICE_LOAD as ompt_on_device_load(device, file, -1, UNKNOWN, size, start, UNKNOWN, module));
        }
        Event::ImageUnloaded { device, binary, .. } => {
            let module = binary as u64;
            call!(OMPT_DEVICE_UNLOAD as ompt_on_device_unload(device, module));
        }
        _ => {}
    }
}

/// Does nothing for a device that the tool knows. One that a late destructor uses after its end begins anew.
pub fn initialize(device: i32) {
    let trace = trace::of(device);
    if trace.open() {
        // Tools keep the text.
        let name =
            device_table::slots().nth(device as usize).and_then(|slot| CString::new(&*slot.info.properties.name).ok());
        let name = name.unwrap_or_default().into_raw();
        let (handle, lookup) = (ptr::from_ref(trace).cast(), Some(trace::lookup as _));
        let documentation = trace::DOCUMENTATION.as_ptr();
        call!(OMPT_DEVICE_INITIALIZE as ompt_on_device_initialize(device, name, handle, lookup, documentation));
        // SAFETY: this library is never unloaded. Exit handlers run before libomp's destructor, which ends the tool.
        unsafe { libc::atexit(finalize_all) };
    }
}

pub extern "C" fn finalize_all() {
    for device in
        device_table::started().map(|it| it.number()).filter(|&it| super::is_listening() && trace::of(it).close())
    {
        call!(OMPT_DEVICE_FINALIZE as ompt_on_device_finalize(device));
    }
}
