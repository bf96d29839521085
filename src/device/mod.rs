//! The program's devices: which there are, how they are numbered, and what each holds once it has started.

mod binary;
pub mod device_table;
pub mod discovery;
mod images;
mod kernel;
mod locked;
pub(crate) mod memory;
mod module;
pub mod plugin;
pub mod registry;
mod replicas;
pub mod run_ahead;
mod selection;
mod selector;
mod started;
mod startup;
pub mod transfer;

pub use binary::{Binary, Conventions, Image, Symbol};
pub use device_table::{Slot, Target};
pub use kernel::{Geometry, Kernel};
pub(crate) use memory::MemoryKind;
pub use selection::{default_device_to_set, start_default_gpu};
pub use started::Device;
