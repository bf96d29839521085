//! The construct and copy that each thread is running. Later events do not repeat these facts.

use omptarget_listener::{CallSite, HOST, Transfer};
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Current {
    pub device: i32,
    pub at: CallSite,
    /// It is `enter data`, or the start of `target data`.
    pub enters_data: bool,
    /// The copy in progress.
    pub copy: Option<Transfer>,
}

thread_local! {
    pub static CURRENT: Cell<Current> =
        const { Cell::new(Current { device: HOST, at: CallSite::UNKNOWN, enters_data: false, copy: None }) };
}
