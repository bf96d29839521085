//! The present table and the map rules: clauses in, a plan out. Nothing here touches memory or calls a device;
//! `quick` has its caller do that as it goes.
//!
//! A construct changes a mapping's count at most once, however many of its items fall in that mapping. So a struct's
//! members need no link to their parent, and "new" and "last" mean "created, or brought to zero, by this construct".
#![forbid(unsafe_code)]

mod attach;
mod cache;
mod descriptor;
mod enclose;
mod enter;
mod exit;
mod extended_range;
mod item;
mod motion;
mod plan;
pub mod quick;
mod record;
mod shard;
mod table;
mod unified;

pub use attach::WORD;
pub use item::{Clauses, Item, KnownMappers, MapType, Returned, Rows};
pub use plan::{Flags, Patch, Plan, Reference, Rules, Stop, StridedTransfer, Transfer};
pub use record::{Block, INFINITE, Mapping, Origin, Storage};
pub use table::{Table, View};
