//! Every parser that reads a program's bytes, with valid inputs and a check for each.

mod mutation;
mod plugins;
mod registration;

pub use mutation::Parser;

pub const CORE: [Parser; 3] = [registration::IMAGE, registration::ENTRIES, registration::DESCRIPTOR];
pub const PLUGINS: [Parser; 3] = [plugins::CPU, plugins::CUDA, plugins::LEVEL_ZERO];
