//! LLVM's side of the runtime: its entry points, layouts and flag bits, each compiler's quirks, and libomp.

mod construct;
pub mod decode;
mod exports;
pub(crate) mod fork;
pub(crate) mod libomp;
pub(crate) mod lifecycle;
mod nowait;
pub(crate) mod plt;
pub(crate) mod undeferred;
