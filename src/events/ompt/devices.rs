//! The callbacks for a device's start and end, and for its images.

use super::{call, trace};
use crate::{
    device::{Device, device_table},
    events::Event,
};
use omptarget_ffi as ffi;
use std::{ffi::CString, ptr};

pub fn listen(event: &Event<'_>) {
    const UNKNOWN: usize = usize::MAX;
    match *event {
        Event::DeviceStarted { device } => initialize(device),
        Event::ImageLoaded { device, binary, image, .. } => {
            initialize(device);
            let (module, start) = (binary.descriptor as u64, image.as_ptr().cast());
            let (number, size) = (device.number, image.len());
            call!(OMPT_DEVICE_LOAD as ompt_on_device_load(number, ptr::null(), -1, UNKNOWN, size, start, UNKNOWN, module));
        }
        Event::ImageUnloaded { device, binary, .. } => {
            let module = binary.descriptor as u64;
            call!(OMPT_DEVICE_UNLOAD as ompt_on_device_unload(device.number, module));
        }
        _ => {}
    }
}

/// Does nothing for a device that the tool knows. One that a late destructor uses after its end begins anew.
pub fn initialize(device: &'static Device) {
    let trace = trace::of(device.number);
    if trace.open() {
        // Tools keep the text.
        let name = CString::new(device.properties.name.as_str()).unwrap_or_default().into_raw();
        let (handle, lookup) = (ptr::from_ref(trace).cast(), Some(trace::lookup as _));
        let documentation = trace::DOCUMENTATION.as_ptr();
        call!(OMPT_DEVICE_INITIALIZE as ompt_on_device_initialize(device.number, name, handle, lookup, documentation));
        // SAFETY: this library is never unloaded. Exit handlers run before libomp's destructor, which ends the tool.
        unsafe { libc::atexit(finalize_all) };
    }
}

extern "C" fn finalize_all() {
    for device in device_table::started().filter(|device| super::is_listening() && trace::of(device.number).close()) {
        call!(OMPT_DEVICE_FINALIZE as ompt_on_device_finalize(device.number));
    }
}
