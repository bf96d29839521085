//! A device's native handles, from this runtime's interop functions or else from LLVM 14's.

use super::{Driver, Queue};
use crate::base::Result;
use omptarget_ffi as ffi;
use std::ptr;

pub struct Handles {
    pub native: ffi::__tgt_interop,
    /// The queue of a plugin that has only LLVM 14's functions.
    plugin_queue: *mut Queue,
}

impl Driver {
    pub fn create_interop(&self, preferred_runtime: i32, with_queue: bool) -> Result<Handles> {
        const ACTION: &str = "create an interop object";
        let mut native = ffi::__tgt_interop { size: size_of::<ffi::__tgt_interop>() as u32, ..Default::default() };
        let mut plugin_queue: *mut Queue = ptr::null_mut();
        // SAFETY: each call gets places for its results.
        unsafe {
            if let Some(create) = self.functions.create_interop {
                self.check(create(self.index, preferred_runtime, with_queue.into(), &mut native), ACTION)?;
                return Ok(Handles { native, plugin_queue });
            }
            if let Some(describe) = self.functions.init_device_info {
                let (mut info, mut error) = (ffi::__tgt_device_info::default(), ptr::null());
                self.check(describe(self.index, &mut info, &mut error), ACTION)?;
                (native.context, native.device) = (info.context, info.device);
            }
            if let Some(create_queue) = self.functions.init_async_info.filter(|_| with_queue) {
                self.check(create_queue(self.index, &mut plugin_queue), ACTION)?;
                native.queue = plugin_queue.as_ref().map_or(ptr::null_mut(), |queue| queue.queue);
            }
        }
        Ok(Handles { native, plugin_queue })
    }

    /// Waits for the foreign work on the handles' queue.
    pub fn sync_interop(&self, handles: &mut Handles) -> Result<()> {
        // SAFETY: the handles came from `create_interop`.
        unsafe {
            match self.functions.create_interop.and(self.functions.sync_interop) {
                Some(sync) => self.check(sync(self.index, &mut handles.native), "finish an interop object's work"),
                None => handles.plugin_queue.as_mut().map_or(Ok(()), |queue| self.wait(queue)),
            }
        }
    }

    pub fn destroy_interop(&self, mut handles: Handles) -> Result<()> {
        let release = self.functions.release_async_info.filter(|_| !handles.plugin_queue.is_null());
        // SAFETY: the handles came from `create_interop`, and this call consumes them.
        let status = unsafe {
            match self.functions.create_interop.and(self.functions.destroy_interop) {
                Some(destroy) => destroy(self.index, &mut handles.native),
                None => release.map_or(ffi::TGT_SUCCESS, |release| release(self.index, handles.plugin_queue)),
            }
        };
        self.check(status, "destroy an interop object")
    }
}
