//! What the core and the plugins both need.

pub mod container;
pub mod crew;
pub mod info;
pub mod libomp;
pub mod lock;
pub mod message;
pub mod objects;
pub mod page;
pub mod rank;
pub mod setting;
pub mod thread;
