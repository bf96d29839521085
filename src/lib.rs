//! The OpenMP offload runtime. `docs/architecture.md` is the map.

mod config;
pub mod decode;
pub mod devices;
pub mod error;
pub mod events;
mod exec;
mod exports;
mod fork;
mod host_memory;
mod index;
mod interop;
mod libomp;
mod lifecycle;
pub mod mapping;
mod memory;
mod plt;
pub mod plugin;
pub mod registry;
mod shards;
pub mod source;
