//! Tests over a driver that has no GPU.

mod contract;
mod lazy;
mod queues;
mod rpc;
