//! The checker: it follows the runtime's events, and writes what is wrong to the file that `omptarget check` reads.
//!
//! The library is also the strict CPU device's plugin, whose sightings it turns into findings.

mod checker;
mod contents;
mod explain;
mod faults;
mod issue;
mod ledger;
mod output;
mod region;
mod task;
mod trap;

use omptarget_strict::{ELF_MACHINE, Strict};

omptarget_sdk::export_plugin!(Strict, machines: [ELF_MACHINE], groups: [interop]);
omptarget_listener::export_listener!(checker::Checker);
