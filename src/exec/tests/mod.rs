//! The protocol and the map rules on a simulated device.

mod device;
pub mod interleavings;
mod plain;
mod programs;
mod rules;
mod specification;
