//! Every parser that reads a program's bytes, with valid inputs and a check for each.
//!
//! The plugins are C libraries that export no parser, so their files are compiled here a second time.
#![allow(dead_code, reason = "the plugins use the rest of their files")]

#[path = "../../plugins/level-zero/src/container.rs"]
mod container;
#[path = "../../plugins/cuda/src/image.rs"]
mod cuda;
#[path = "../../plugins/cpu/src/elf.rs"]
mod elf;
#[path = "../../src/decode/tests/mutation.rs"]
mod mutation;
#[path = "../../src/decode/tests/parsers.rs"]
mod parsers;
mod plugins;
#[path = "../../plugins/level-zero/src/spirv.rs"]
mod spirv;

pub use mutation::Parser;
use omptarget::decode;

pub const CORE: [Parser; 3] = [parsers::IMAGE, parsers::ENTRIES, parsers::DESCRIPTOR];
pub const PLUGINS: [Parser; 3] = [plugins::CPU, plugins::CUDA, plugins::LEVEL_ZERO];
