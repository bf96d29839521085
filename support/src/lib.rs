//! Code that the core and the plugins share.

pub mod container;
pub mod host;
pub mod info;
pub mod libomp;
pub mod lock;
pub mod message;
pub mod objects;
pub mod page;
pub mod rank;
pub mod setting;
pub mod thread;
pub mod thread_pool;

/// The name under which SDK 0.1.0 exported `thread_pool`.
#[doc(hidden)]
pub mod crew {
    pub use crate::thread_pool::{Completion, ThreadPool as Crew};
}
