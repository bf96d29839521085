//! The strict CPU device of `omptarget check`. Its kernels run in another process, which has only device memory, so a
//! missing map fails as it would on a GPU.
//!
//! [`Strict`] is a complete plugin except for its C symbols, which the checker's library adds. `channel`, `pages`
//! and `protocol` are public for the kernel process, whose code is in `kernels/`.

mod arena;
mod blocks;
pub mod channel;
mod device;
mod host_memory;
mod isolated;
pub mod pages;
mod process;
pub mod protocol;
mod time_budget;
mod token_bucket;
mod violations;

pub use arena::is_device_address;
pub use device::Strict;
pub use host_memory::{is_known_host_memory, remember_layout, set_fault_handler_query};
pub use isolated::{expose_to_host, read};
pub use omptarget_cpu::ELF_MACHINE;
pub use process::{finish, remember_processors, watch_for_fork};
pub use protocol::{CodeLocation, Limits, Race, Violation, ViolationKind};
pub use time_budget::TimeBudget;
pub use token_bucket::TokenBucket;
pub use violations::{take_late_violations, take_new_limits, take_violations, watch_stale};

/// What unwritten device memory holds, indexed by the address modulo 4. It makes a NaN as a `float` and as a `double`,
/// and no valid pointer.
pub const POISON: [u8; 4] = [0xd3, 0xa5, 0xf5, 0xff];
