//! The program's devices: which there are, how they are numbered, and what each holds once it is started.

mod device;
pub mod device_table;
pub mod discovery;
mod images;
pub(crate) mod memory;
pub mod plugin;
pub mod registry;
mod replicas;
mod selection;
mod selector;

pub use device::{Device, Locked, MemoryKind};
pub use device_table::{Slot, Target};
pub use images::Kernel;
pub use selection::choose_default_device;
