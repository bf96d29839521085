//! The OpenMP offload runtime. Each module uses only those listed after it. `docs/architecture.md` is the guide.

pub mod abi;

mod exec;

pub mod device;

pub mod events;

pub mod map;

pub mod base;

#[cfg(test)]
mod tests;
