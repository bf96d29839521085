//! The decoder, the protocol and the map rules on a simulated device.

mod arrays;
mod device;
pub mod interleavings;
mod programs;
mod rules;
mod run_ahead;
mod specification;
mod streams;
