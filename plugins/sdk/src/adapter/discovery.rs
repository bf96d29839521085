//! Finding, describing and starting devices.

use super::{Adapter, or_remember, status};
use crate::{
    Device, Identity, Image, Plugin,
    error::{LAST_ERROR, LAST_FAULT, LAST_UID},
    ffi,
    types::{INFO_FLAGS, RPC_HANDLER},
};
use std::{
    ffi::{c_char, c_void},
    ptr,
    sync::atomic::Ordering,
};

impl<P: Plugin> Adapter<P> {
    pub unsafe fn is_valid_binary(&self, image: *mut ffi::__tgt_device_image) -> i32 {
        // SAFETY: the header requires the image, its bytes and its entries to be readable during the call.
        P::accepts(&unsafe { Image::from_c(image) }).into()
    }

    pub unsafe fn rank_binary(&self, device: i32, image: *mut ffi::__tgt_device_image) -> i32 {
        // SAFETY: the header requires the image, its bytes and its entries to be readable during the call.
        let image = unsafe { Image::from_c(image) };
        or_remember(self.checked(device).and_then(|(found, index)| found.plugin.rank(index, &image)), 0)
    }

    pub fn number_of_devices(&self) -> i32 {
        or_remember(self.found().map(|found| found.slots.len() as i32), 0)
    }

    pub unsafe fn get_properties(&self, device: i32, out: *mut ffi::__tgt_device_properties) -> i32 {
        // SAFETY: the header requires a zeroed structure, and no release's has been smaller than this one.
        let out = unsafe { &mut *out };
        status(self.checked(device).and_then(|(found, index)| {
            found.plugin.properties(index)?.write_to(out);
            out.group_memory_bytes = found.plugin.group_memory_bytes(index);
            Ok(())
        }))
    }

    pub fn get_uid(&self, device: i32) -> *const c_char {
        let uid = self.checked(device).and_then(|(found, index)| found.plugin.uid(index));
        let kept = uid.map(|uid| {
            LAST_UID.set(&uid);
            LAST_UID.get()
        });
        or_remember(kept, ptr::null())
    }

    pub fn init_requires(&self, flags: i64) -> i64 {
        self.requires.store(flags as u32, Ordering::Relaxed);
        flags
    }

    pub fn set_info_flag(&self, bits: u32) {
        INFO_FLAGS.store(bits, Ordering::Relaxed);
    }

    pub fn set_rpc_handler(&self, handler: ffi::__tgt_rpc_handler) {
        RPC_HANDLER.get_or_init(|| handler);
    }

    pub fn set_device_number(&self, device: i32, number: i32, count: i32) {
        if let Ok((found, index)) = self.checked(device) {
            found.slots[index].identity.get_or_init(|| Identity { number, count, requires: 0 });
        }
    }

    pub fn init_device(&'static self, device: i32) -> i32 {
        status(self.checked(device).and_then(|(found, index)| {
            let slot = &found.slots[index];
            let unnumbered = Identity { number: device, count: found.slots.len() as i32, requires: 0 };
            let identity = slot.identity.get().copied().unwrap_or(unnumbered);
            let requires = self.requires.load(Ordering::Relaxed);
            slot.device.get_or_try_init(|| found.plugin.open(index, Identity { requires, ..identity })).map(drop)
        }))
    }

    pub fn print_device_info(&self, device: i32) {
        for (name, value) in self.device(device).map(Device::details).unwrap_or_default() {
            crate::support::message::device_fact(name, &value);
        }
    }

    pub fn last_error(&self) -> *const c_char {
        LAST_ERROR.get()
    }

    pub fn last_fault_address(&self) -> *mut c_void {
        LAST_FAULT.get() as *mut c_void
    }
}
