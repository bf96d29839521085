//! The parsers of device images for Intel GPUs. They call no driver, and are a library so that `fuzz/` can link them.

pub mod container;
mod output;
pub mod spirv;
