//! The protocol and the map rules on a simulated device.

pub mod interleavings;
