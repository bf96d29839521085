//! Every compiler's descriptors, clauses and launch arguments, turned into one typed form.
//! Nothing outside this module knows that releases differ.

mod binary;
mod clauses;
pub mod entries;
mod fortran;
pub mod image;
mod in_place;
mod launch;
mod list;
mod mapper;
pub(super) mod miscompiled;
mod region;
mod release;
mod strided;
mod structs;

pub use binary::binary;
pub use clauses::RawClauses;
pub use in_place::MOST_IN_PLACE;
pub use launch::{RawLaunch, packed_arguments};
pub use list::Clauses;
pub use mapper::Expansion;
