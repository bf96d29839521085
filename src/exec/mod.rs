//! Carries constructs and routines out on a device. `protocol.rs` has the order of a construct's steps.

mod backend;
mod construct;
pub mod copies;
pub mod exit;
mod failure;
mod fault;
pub mod interop;
pub mod protocol;
pub mod routines;
pub mod run_ahead;
mod trace;
mod workspace;

pub use construct::{DecodedLaunch, EnvironmentArgument, Launch, Work, launch_packed};
pub use failure::Report;
pub use fault::watch_for_faults;
pub use workspace::{Workspace, freeze as freeze_workspaces};
