//! The parsers of device images for NVIDIA GPUs. They call no driver, and are a library so that `fuzz/` can link them.

mod format;
mod host_calls;

pub use format::{Architecture, ELF_MACHINE, Format};
pub use host_calls::HostCalls;
