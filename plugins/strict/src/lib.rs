//! The strict CPU device of `omptarget check`. Its kernels run in another process, which has only device memory, so a
//! missing map fails as it would on a GPU.
//!
//! [`Strict`] is a whole plugin but for its C symbols, which the checker's library adds. `pages` and `protocol` are
//! public for the kernel process, whose code is in `kernels/`.

mod allowance;
mod arena;
mod device;
mod isolated;
pub mod pages;
mod process;
pub mod protocol;
mod sightings;

pub use allowance::Allowance;
pub use arena::{is_device_address, show_to_host};
pub use device::Strict;
pub use omptarget_cpu::ELF_MACHINE;
pub use process::{finish, remember_processors};
pub use protocol::{Code, Offence, Sighting};
pub use sightings::{take_late_sightings, take_sightings, watch_stale};
