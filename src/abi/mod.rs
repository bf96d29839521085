//! LLVM's side of the runtime: its entry points, layouts and flag bits, each compiler's quirks, and libomp.

mod construct;
pub mod decode;
mod device_clause;
mod exit;
mod exports;
mod fork;
mod libomp;
mod nowait;
mod ompt;
mod plt;
mod registration;
mod source;
mod undeferred;
