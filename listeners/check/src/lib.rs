//! The checker: it follows the runtime's events, and writes what is wrong to the file that `omptarget check` reads.
//!
//! The library is also the strict CPU device's plugin, whose violations it turns into findings.

mod callers;
mod channel;
mod checker;
mod contents;
mod current;
mod explain;
mod faults;
mod issue;
mod mpi;
mod output;
mod races;
mod region;
mod signals;
mod tracker;
mod trap;
mod unwritten;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_watch.rs")]
mod watch;

use omptarget_strict::{ELF_MACHINE, Strict};

omptarget_sdk::export_plugin!(Strict, machines: [ELF_MACHINE], groups: [interop]);
omptarget_listener::export_listener!(checker::Checker);
