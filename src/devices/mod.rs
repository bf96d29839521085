//! The program's devices: which there are, how they are numbered, and what each holds once it is started.

mod device;
mod images;
mod replicas;
pub mod roster;
mod selection;
mod selector;
pub mod survey;

pub use device::{Device, Locked, MemoryKind};
pub use images::Kernel;
pub use roster::{Seat, Target};
pub use selection::choose_default_device;
