//! Registration, and the calls that start, pause and describe the runtime.

use super::{routine, status};
use crate::{
    abi::{decode, ompt, registration},
    base::{Cause, Error},
    device::{Device, Target, device_table, plugin, registry},
    events,
};
use omptarget_ffi::{__tgt_bin_desc, ompt_start_result};
use std::ffi::c_int;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_register_lib(descriptor: *const __tgt_bin_desc) {
    // SAFETY: a binary registers from its own constructor, so it is loaded.
    registration::register(|| unsafe { decode::binary(descriptor) });
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_unregister_lib(descriptor: *const __tgt_bin_desc) {
    registration::unregister(descriptor as usize);
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_register_requires(flags: i64) {
    registry::require(flags as u32);
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_rtl_init() {
    registration::start();
}

/// Nothing is torn down, since others may still offload, but unused memory goes back.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_rtl_deinit() {
    device_table::started().for_each(Device::give_back_memory);
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_init_all_rtls() {
    registration::start();
    device_table::add_all();
}

/// libomp's `omp_pause_resource`. Unused memory goes back; mappings survive either kind of pause.
#[unsafe(no_mangle)]
pub extern "C" fn tgt_pause_resource(kind: c_int, number: c_int) -> c_int {
    const ALL_DEVICES: c_int = -11;
    status("omp_pause_resource", |_| {
        if !(0..=2).contains(&kind) {
            return Err(Error::bad_argument(format_args!("{kind} is neither omp_pause_soft nor omp_pause_hard")));
        }
        if number != ALL_DEVICES {
            device_table::slot(number.into())?;
        }
        device_table::started()
            .filter(|device| [ALL_DEVICES, device.number()].contains(&number))
            .for_each(Device::give_back_memory);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_register_rpc_callback(callback: omptarget_ffi::__tgt_rpc_handler) {
    callback.into_iter().for_each(crate::device::plugin::register_rpc_callback);
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_set_info_flag(bits: u32) {
    registration::start();
    events::info::set_flags(bits);
    plugin::loaded().for_each(|plugin| plugin.set_info_flags(bits));
}

#[unsafe(no_mangle)]
pub extern "C" fn ompx_dump_mapping_tables() {
    events::info::dump_tables();
}

/// How a library that dispatches device events of its own reaches the OMPT tool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ompt_libomptarget_connect(result: *mut ompt_start_result) {
    // SAFETY: by the ABI the pointer is null, or the library's own record with its own `initialize`.
    unsafe { result.as_mut().into_iter().for_each(|result| ompt::connect_library(result)) }
}

/// Returns 1 if it printed.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_print_device_info(number: i64) -> c_int {
    routine("__tgt_print_device_info", 0, |_| {
        let Target::Device(slot) = device_table::slot(number)? else { return Ok(0) };
        slot.start()?.print();
        Ok(1)
    })
}

fn no_record_replay(name: &'static str) -> c_int {
    status(name, |_| Err(Cause::Unsupported("recording and replaying kernels is not supported".into()).into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_activate_record_replay() -> c_int {
    no_record_replay("__tgt_activate_record_replay")
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_target_kernel_replay() -> c_int {
    no_record_replay("__tgt_target_kernel_replay")
}
