//! What every layer needs: errors, settings, source locations and data structures.

pub(crate) mod epoch;
pub mod error;
pub(crate) mod fork;
pub(crate) mod host_memory;
pub(crate) mod index;
pub(crate) mod intervals;
pub(crate) mod settings;
pub(crate) mod shards;
pub mod source;
pub(crate) mod stack;
