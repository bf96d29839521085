//! Loaded images, and the tables of device addresses that stand for them.

use super::{Adapter, or_remember};
use crate::{Device, Image, Plugin, Result, ffi};
use std::{ffi::c_void, ptr};

/// The table comes first, so its address is this structure's.
#[repr(C)]
struct Loaded<D: Device> {
    table: ffi::__tgt_target_table,
    symbols: Symbols<D>,
    module: D::Module,
}

struct Symbols<D: Device> {
    entries: Vec<ffi::__tgt_offload_entry>,
    /// Boxed, because a kernel's address is its handle.
    kernels: Vec<Box<D::Kernel>>,
}

fn resolve<D: Device>(device: &D, module: &D::Module, image: &Image<'_>) -> Result<Symbols<D>> {
    let mut symbols = Symbols { entries: image.entries.to_vec(), kernels: Vec::new() };
    for (resolved, entry) in symbols.entries.iter_mut().zip(image.entries()) {
        let address = if entry.is_kernel() {
            device.kernel(module, &entry)?.map(|kernel| {
                symbols.kernels.push(Box::new(kernel));
                ptr::from_ref(&*symbols.kernels[symbols.kernels.len() - 1]) as usize
            })
        } else {
            device.variable(module, &entry)?
        };
        resolved.addr = address.unwrap_or(0) as *mut c_void;
    }
    Ok(symbols)
}

fn load<D: Device>(device: &D, image: &Image<'_>) -> Result<*mut ffi::__tgt_target_table> {
    let module = device.load(image)?;
    match resolve(device, &module, image) {
        Ok(mut symbols) => {
            let range = symbols.entries.as_mut_ptr_range();
            let table = ffi::__tgt_target_table { entries_begin: range.start, entries_end: range.end };
            Ok(Box::into_raw(Box::new(Loaded { table, symbols, module })).cast())
        }
        Err(error) => {
            // The first failure is the one to report.
            let _ = device.unload(module);
            Err(error)
        }
    }
}

impl<P: Plugin> Adapter<P> {
    pub unsafe fn load_binary(&self, device: i32, image: *mut ffi::__tgt_device_image) -> *mut ffi::__tgt_target_table {
        // SAFETY: the header requires the image, its bytes and its entries to be readable during the call.
        let image = unsafe { Image::from_c(image) };
        or_remember(self.device(device).and_then(|device| load(device, &image)), ptr::null_mut())
    }

    pub unsafe fn unload_binary(&self, device: i32, table: *mut ffi::__tgt_target_table) -> i32 {
        // SAFETY: the table came from `load`, and the caller unloads it once.
        let Loaded { symbols, module, .. } = *unsafe { Box::from_raw(table.cast::<Loaded<P::Device>>()) };
        drop(symbols);
        self.on(device, |device| device.unload(module))
    }
}
