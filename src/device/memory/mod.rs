//! Device memory: pools of it, where in a block a mapping goes, and how small transfers are packed.
#![forbid(unsafe_code)]

mod arena;
mod placement;
mod pool;
mod recent;
pub mod staging;

pub use arena::{Source, UserBlock};
pub use placement::{Layout, store_all, try_store};
pub use pool::{LANES, Limits, Pool};
