//! What the core and the plugins both need.

pub mod info;
pub mod message;
pub mod setting;
