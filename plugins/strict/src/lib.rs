//! The strict CPU device of `omptarget check`. Its kernels run in another process, which has only device memory, so a
//! missing map fails as it would on a GPU.
//!
//! [`Strict`] is a whole plugin but for its C symbols, which the checker's library adds.

mod allowance;
mod device;
mod isolated;
#[doc(hidden)]
pub mod pages;
mod process;
#[doc(hidden)]
pub mod protocol;
mod sightings;

pub use allowance::Allowance;
pub use device::Strict;
pub use isolated::{flush_output, is_device_address, show_to_host};
pub use omptarget_cpu::ELF_MACHINE;
pub use process::{finish, remember_processors};
pub use protocol::{Code, Offence, Sighting};
pub use sightings::{take_sightings, watch_stale};
