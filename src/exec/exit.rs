//! Constructs in the exit handlers of a program whose kernel or callback has called `exit`. See `abi/exit.rs`.

use crate::{
    base::stack,
    device::{Device, plugin},
};
use omptarget_support::objects;
use std::cell::Cell;

/// Whether this thread is in a call of `exit` that came from the runtime's or a plugin's work, which then never ends.
pub fn has_interrupted_work() -> bool {
    let own = has_interrupted_work as *const () as usize;
    let code = plugin::loaded().map(plugin::Plugin::code_address).chain([own]);
    let libraries: Vec<_> = code.filter_map(|address| objects::at(address, |object| object.span())).collect();
    stack::is_exiting_from(|address| libraries.iter().any(|library| library.contains(&address)))
}

/// Call it before each pause of a wait for another construct, with no lock held and nothing pinned.
#[cold]
pub fn before_pause(device: &Device) {
    /// About half a second, in which the constructs that can finish usually do.
    const PAUSES_PER_CHECK: u32 = 1024;
    thread_local! {
        static PAUSES: Cell<u32> = const { Cell::new(0) };
    }
    PAUSES.set((PAUSES.get() + 1) % PAUSES_PER_CHECK);
    if PAUSES.get() == 0 && has_interrupted_work() {
        device.abandon_constructs();
    }
}
