//! The program's callbacks for calls that kernels make to the host. Plugins reach them through one function.

use omptarget_ffi::TGT_RPC_UNHANDLED;
use omptarget_support::message;
use std::{ffi::c_void, sync::OnceLock};

type Callback = unsafe extern "C" fn(port: *mut c_void, lanes: u32) -> u32;

const MAX_CALLBACKS: usize = 64;
static CALLBACKS: [OnceLock<Callback>; MAX_CALLBACKS] = [const { OnceLock::new() }; MAX_CALLBACKS];

pub fn register_rpc_callback(callback: Callback) {
    if !CALLBACKS.iter().any(|slot| *slot.get_or_init(|| callback) as usize == callback as usize) {
        message::print("error", format_args!("__tgt_register_rpc_callback takes only {MAX_CALLBACKS} callbacks"));
    }
}

/// Tries each callback in the order of registration.
pub(super) unsafe extern "C" fn handle(port: *mut c_void, lanes: u32) -> u32 {
    // SAFETY: the plugin interface has the plugin pass an open port, which is what a callback takes.
    let mut statuses = CALLBACKS.iter().map_while(OnceLock::get).map(|callback| unsafe { callback(port, lanes) });
    statuses.find(|&status| status != TGT_RPC_UNHANDLED).unwrap_or(TGT_RPC_UNHANDLED)
}
