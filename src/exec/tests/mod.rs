//! The protocol and the map rules on a simulated device.

mod device;
pub mod interleavings;
mod programs;
mod quick;
mod rules;
mod specification;
