//! The present table and the map rules. The rules read items and produce a plan; they call no driver.
//!
//! A construct changes a mapping's count at most once, however many of its items fall in that mapping. So a struct's
//! members need no link to their parent, and "new" and "last" mean "created, or brought to zero, by this construct".
#![forbid(unsafe_code)]

mod attach;
mod cache;
mod descriptor;
pub mod enclose;
mod enter;
mod exit;
mod extended_range;
mod hints;
mod item;
mod mapping;
mod motion;
mod plan;
mod planner;
mod shard;
mod table;

pub use item::{Item, Items, MapType, Rows, WORD};
pub use mapping::{Block, Caching, INFINITE, Mapping, Origin, Storage};
pub use plan::{Flags, Patch, Plan, Reference, StridedTransfer, Transfer};
pub use planner::{Direction, Memory, Planner, Rules, Sharing, Stop};
pub use table::{Table, View};
