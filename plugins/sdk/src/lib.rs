//! A device plugin in Rust: implement [`Plugin`] and [`Device`], then call [`export_plugin!`].
//!
//! `ffi/omptarget_plugin.h` is the contract. This crate turns its raw arguments into Rust types, keeps the devices
//! and loaded images, and derives the blocking calls from the queued ones.

#[doc(hidden)]
pub mod adapter;
mod error;
mod export;
mod traits;
mod types;

pub use error::{Error, Result};
pub use omptarget_ffi as ffi;
pub use omptarget_support as support;
pub use traits::{Device, Events, Interop, Plugin};
pub use types::{
    Direction, Entry, Identity, Image, Launch, MemoryKind, Properties, Queue, Strided, info_flags, rpc_handler,
};
