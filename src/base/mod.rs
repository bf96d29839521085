//! What every layer needs: errors, settings, source locations and data structures.

pub(crate) mod epoch;
mod error;
pub(crate) mod fork;
pub(crate) mod host_memory;
pub(crate) mod index;
pub(crate) mod intervals;
pub(crate) mod settings;
pub(crate) mod shards;
mod source;
pub(crate) mod stack;

pub use error::{Cause, Error, Result, Span, fatal};
pub(crate) use settings::{Policy, RunAhead, SETTINGS, or_warn};
pub use source::{Location, Name, READER, Reader, Site, Variable};
