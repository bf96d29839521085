//! What each thread is in the middle of, which later events do not repeat.

use crate::region::Spot;
use omptarget_listener::HOST;
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Task {
    pub device: i32,
    pub at: Spot,
    /// It is `enter data`, or the start of `target data`.
    pub enters_data: bool,
    /// Both addresses of the copy in progress.
    pub copied: [usize; 2],
}

thread_local! {
    pub static TASK: Cell<Task> =
        const { Cell::new(Task { device: HOST, at: Spot::UNKNOWN, enters_data: false, copied: [0; 2] }) };
}
