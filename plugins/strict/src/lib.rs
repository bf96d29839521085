//! The strict CPU device of `omptarget check`. Its kernels run in another process, which has only device memory, so a
//! missing map fails as it would on a GPU.
//!
//! [`Strict`] is a complete plugin except for its C symbols, which the checker's library adds. `pages` and `protocol`
//! are public for the kernel process, whose code is in `kernels/`.

mod arena;
mod device;
mod isolated;
pub mod pages;
mod process;
pub mod protocol;
mod token_bucket;
mod violations;

pub use arena::{expose_to_host, is_device_address};
pub use device::Strict;
pub use omptarget_cpu::ELF_MACHINE;
pub use process::{finish, remember_processors};
pub use protocol::{CodeLocation, Violation, ViolationKind};
pub use token_bucket::TokenBucket;
pub use violations::{take_late_violations, take_violations, watch_stale};
