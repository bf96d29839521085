//! The bits of `LIBOMPTARGET_INFO`.

pub const KERNEL_ARGUMENTS: u32 = 0x1;
pub const MAPPING_FOUND: u32 = 0x2;
pub const TABLE: u32 = 0x4;
pub const MAPPING_CHANGED: u32 = 0x8;
pub const LAUNCH: u32 = 0x10;
pub const COPIES: u32 = 0x20;
pub const NO_COUNTERPART: u32 = 0x40;
