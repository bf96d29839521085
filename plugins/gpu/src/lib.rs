//! What GPU plugins share: the contract with the device runtime that Clang links into an image, and staged copies.
//!
//! A plugin makes a [`Gpu`] when it opens a device, and implements [`Module`] and [`Stream`] over its driver.
//!
//! | When | Call |
//! |---|---|
//! | An image is loaded or unloaded | [`Gpu::start_image`], [`StartedImage::stop`] |
//! | A kernel is looked up | [`Kernel::describe`], with [`Symbols`] if there is an ELF file to read |
//! | A launch | [`Gpu::geometry`], then [`Queue::prepare_launch`], then the driver's own call |
//! | A copy | [`Queue::copy`] for memory that the device reaches, [`Queue::copy_pageable`] for the rest |
//! | A synchronisation | [`Queue::finish`] |

mod geometry;
mod image;
mod kernel;
mod launch_environment;
mod queue;
mod settings;
mod staging;
mod symbols;

pub use geometry::{Geometry, Limits};
pub use image::{Global, Module, StartedImage};
pub use kernel::{Kernel, Mode};
pub use queue::{Queue, Stream, contiguous};
pub use settings::Settings;
pub use staging::copy_on_host;
pub use symbols::Symbols;

use omptarget_sdk::Identity;

/// The facts about one device that decide how its kernels run.
#[derive(Debug, Clone)]
pub struct Gpu {
    pub identity: Identity,
    pub limits: Limits,
    pub settings: Settings,
}
