//! Carries plans out on a device: transfers, launches, fences and completion.

mod backend;
mod construct;
pub mod copies;
mod deferred;
mod fault;
pub mod interop;
mod protocol;
pub mod quick;
pub mod routines;
#[cfg(test)]
pub mod tests;
mod trace;
mod transfer;

mod workspace;

pub use construct::{data, kernel_language, target};
pub use deferred::{on_this_thread, poll};
pub use fault::watch_for_faults;
pub use workspace::freeze as freeze_workspaces;
