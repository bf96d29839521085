//! What each thread is in the middle of, which later events do not repeat.

use omptarget_listener::{Copying, HOST, Spot};
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Task {
    pub device: i32,
    pub at: Spot,
    /// It is `enter data`, or the start of `target data`.
    pub enters_data: bool,
    /// The copy in progress.
    pub copy: Option<Copying>,
}

thread_local! {
    pub static TASK: Cell<Task> =
        const { Cell::new(Task { device: HOST, at: Spot::UNKNOWN, enters_data: false, copy: None }) };
}
