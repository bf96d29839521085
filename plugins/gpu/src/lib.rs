//! What GPU plugins share: the contract with the device runtime that Clang links into an image, and queues of work.
//!
//! A plugin implements [`Driver`], [`Stream`] and [`Module`], and makes a [`Gpu`] and [`Queues`] for each device.
//!
//! | When | Call |
//! |---|---|
//! | The driver has started | [`process::watch`] |
//! | An image is loaded or unloaded | [`Gpu::start_image`] and [`Module::variable`], [`StartedImage::stop`] |
//! | A kernel is looked up | [`Kernel::describe`], with [`Symbols`] if there is an ELF file to read |
//! | A launch | [`Gpu::geometry`], [`Kernel::fit_shared_memory`], [`Queues::stream_for_launch`], the driver's own call |
//! | An allocation, a copy or a wait | [`Queues::allocate`], [`Queues::copy`], [`Queues::synchronize`] |

pub mod bitcode;
mod call_graph;
mod driver;
mod geometry;
mod image;
mod kernel;
mod launch_environment;
mod module;
mod pool;
pub mod process;
mod profile;
mod queue;
mod queues;
mod ranges;
mod released;
pub mod rpc;
mod settings;
mod symbols;
pub mod words;

pub use call_graph::CallGraph;
pub use driver::{Driver, Stream};
pub use geometry::{Geometry, Limits};
pub use image::StartedImage;
pub use kernel::{Kernel, Mode};
pub use launch_environment::NO_LAUNCH_ENVIRONMENT;
pub use module::{Global, Module};
pub use queue::{Queue, copy_on_host};
pub use queues::{Pending, Queues};
pub use ranges::{Ranges, lies_within};
#[doc(hidden)]
pub use released::Route;
pub use settings::Settings;
pub use symbols::Symbols;

use omptarget_sdk::Identity;

/// The facts about one device that decide how its kernels run.
#[derive(Debug, Clone)]
pub struct Gpu {
    pub identity: Identity,
    pub limits: Limits,
    pub settings: Settings,
}
