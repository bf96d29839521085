//! The host's side of LLVM's remote procedure calls, by which a kernel prints, allocates and calls host functions.
//!
//! An image that makes such calls has a *client*: a global that says where its *ports* are, in pinned host memory. A
//! warp takes a port, and exchanges packets with the server's thread until its call is done.

mod heap;
mod port;
mod printf;
mod server;
mod services;

pub(crate) use server::Server;

use crate::{Driver, Global, Limits, Module, image};
use omptarget_sdk::{Error, MemoryKind, Result};
use port::Ports;
use std::ffi::CStr;

/// Gives device memory for a kernel's `malloc`. It runs on the server's thread, and must not wait for the GPU.
pub type Allocator = Box<dyn Fn(usize) -> Result<usize> + Send + Sync>;

/// The fewest that any release's client has locks for.
const MOST_PORTS: u64 = 4096;
const LOCK_BYTES: usize = MOST_PORTS as usize / 8;
/// The fields before a client's locks: up to LLVM 22, and from 23 on, which adds a doorbell.
const FIELD_BYTES: [usize; 2] = [40, 48];

pub const CLIENT: &CStr = c"__llvm_rpc_client";
/// LLVM 19 names only this.
pub const CLIENT_POINTER: &CStr = c"__llvm_libc_rpc_client";

/// Whether an image with these symbols may call the host.
pub fn has_client(symbols: &[&[u8]]) -> bool {
    [CLIENT, CLIENT_POINTER].iter().any(|name| symbols.contains(&name.to_bytes()))
}

/// The fields of the image's client, if it has one.
fn find_client(module: &impl Module) -> Result<Option<Global>> {
    if let Some(Global { address, size }) = module.global(CLIENT)? {
        let fields = FIELD_BYTES.into_iter().find(|fields| size > *fields && (size - fields) % LOCK_BYTES == 0);
        let unknown = || {
            Error::new(format_args!(
                "the image's RPC client has {size} bytes, which no compiler that this runtime knows would emit"
            ))
        };
        return Ok(Some(Global { address, size: fields.ok_or_else(unknown)? }));
    }
    let client = module.global(CLIENT_POINTER)?.map(|_| image::read_pointer(module, CLIENT_POINTER)).transpose()?;
    Ok(client.map(|address| Global { address: address as usize, size: FIELD_BYTES[0] }))
}

/// Gives the image's client its ports, which go back with [`Server::release`]. `None` if it has no client.
pub(crate) fn connect(module: &impl Module, limits: &Limits) -> Result<Option<&'static Ports>> {
    let queues = module.queues();
    let Some(allocator) = queues.driver().kernel_allocator().filter(|_| module.calls_host()) else { return Ok(None) };
    let Some(client) = find_client(module)? else { return Ok(None) };
    // With a port for each warp that the GPU holds, none waits for another.
    let count = limits.parallelism.clamp(1, MOST_PORTS) as u32;
    let lanes = module.warp().unwrap_or(limits.warp);
    let ports = queues.rpc().acquire(allocator, lanes, || {
        let block = queues.allocate(Ports::bytes(count, lanes), MemoryKind::Host)?;
        // SAFETY: the block is new host memory of that size, aligned like any allocation, and never freed.
        Ok(unsafe { Ports::new(block, count, lanes) })
    })?;
    let fields = ports.client_fields(client.size == FIELD_BYTES[1]);
    module.write(client, bytemuck::cast_slice(&fields)).inspect_err(|_| queues.rpc().release(ports))?;
    Ok(Some(ports))
}

/// An image's ports, until it is unloaded.
pub(crate) type Connection = &'static Ports;
