//! An HSA queue: the ring of packets from which a GPU takes its kernels.

use crate::{fault, hsa::*, signal::Signal};
use omptarget_sdk::{
    Result,
    support::lock::{Backoff, Lock},
};
use std::{
    mem, ptr,
    sync::atomic::{AtomicU32, Ordering},
};

/// A thread that finds the ring full waits for room. Run-ahead leaves hundreds of kernels there, each with a barrier.
const PACKETS: u32 = 4096;

type Packet = [u32; 16];

/// Copies and the host lie outside the GPU's caches, so every packet acquires and releases at the system's scope.
fn header(kind: u32, follows_all: bool) -> u16 {
    (kind
        | u32::from(follows_all) << HSA_PACKET_HEADER_BARRIER
        | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE
        | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE) as u16
}

/// A signal whose handle is zero stands for none.
fn barrier(follows_all: bool, dependencies: &[hsa_signal_t], completion_signal: hsa_signal_t) -> Packet {
    let header = header(HSA_PACKET_TYPE_BARRIER_AND, follows_all);
    let mut packet = hsa_barrier_and_packet_t { header, completion_signal, ..Default::default() };
    packet.dep_signal[..dependencies.len()].copy_from_slice(dependencies);
    // SAFETY: the packet is 64 bytes of integers, without padding.
    unsafe { mem::transmute(packet) }
}

/// It is never destroyed.
pub(crate) struct PacketQueue {
    queue: *mut hsa_queue_t,
    /// Keeps the doorbell's values rising.
    writing: Lock<()>,
}

// SAFETY: ROCr lets any thread use the queue, and each writes only the slots that it has reserved.
unsafe impl Send for PacketQueue {}
// SAFETY: as above.
unsafe impl Sync for PacketQueue {}

impl PacketQueue {
    pub(crate) fn new(agent: hsa_agent_t) -> Outcome<Self> {
        // ROCr then sizes the stacks and shared memory when a kernel needs them.
        const UNKNOWN: u32 = u32::MAX;
        let (kind, none) = (HSA_QUEUE_TYPE_MULTI, ptr::null_mut());
        // SAFETY: the callback takes no data, and the plugin is never unloaded.
        let queue = unsafe {
            query!(hsa_queue_create(agent, PACKETS, kind, Some(fault::on_queue_error), none, UNKNOWN, UNKNOWN))
        }?;
        Ok(Self { queue, writing: Lock::default() })
    }

    pub(crate) fn raw(&self) -> *mut hsa_queue_t {
        self.queue
    }

    /// Launches a kernel after `dependency`, and with `follows_all` after the queue's earlier packets. Without either
    /// it may overlap them.
    ///
    /// # Safety
    /// But for its header, the packet is a valid launch, whose arguments and signals last until it completes.
    #[inline]
    pub(crate) unsafe fn dispatch(
        &self,
        mut packet: hsa_kernel_dispatch_packet_t,
        dependency: Option<hsa_signal_t>,
        follows_all: bool,
    ) -> Result<()> {
        packet.header = header(HSA_PACKET_TYPE_KERNEL_DISPATCH, follows_all);
        // SAFETY: the packet is 64 bytes without padding, and valid by the contract above.
        unsafe {
            let packet = mem::transmute::<hsa_kernel_dispatch_packet_t, Packet>(packet);
            match dependency {
                None => self.submit(&[packet]),
                Some(signal) => self.submit(&[barrier(false, &[signal], hsa_signal_t::default()), packet]),
            }
        }
    }

    /// Gives a signal that completes once all earlier packets have.
    pub(crate) fn mark(&self) -> Result<Signal> {
        let completion = Signal::new()?;
        // SAFETY: the barrier refers only to a signal, and signals are never destroyed.
        unsafe { self.submit(&[barrier(true, &[], completion.raw())]) }.map(|()| completion)
    }

    /// Holds later packets back until both signals have completed, and gives a signal that completes then.
    pub(crate) fn join(&self, first: &Signal, second: Option<hsa_signal_t>) -> Result<Signal> {
        let (completion, dependencies) = (Signal::new()?, [first.raw(), second.unwrap_or_default()]);
        // SAFETY: the barrier refers only to signals, and these are never destroyed.
        unsafe { self.submit(&[barrier(false, &dependencies, completion.raw())]) }.map(|()| completion)
    }

    /// # Safety
    /// The packets are valid.
    #[inline]
    unsafe fn submit(&self, packets: &[Packet]) -> Result<()> {
        let _writing = self.writing.lock();
        // SAFETY: the queue is live. A slot is ours once its index is reserved and the GPU has read its last packet.
        unsafe {
            let hsa_queue_t { base_address, doorbell_signal, size, .. } = *self.queue;
            let first = rocr().hsa_queue_add_write_index_relaxed(self.queue, packets.len() as u64);
            let (last, mut backoff) = (first + packets.len() as u64 - 1, Backoff::default());
            while last - rocr().hsa_queue_load_read_index_scacquire(self.queue) >= size.into() {
                fault::check()?;
                backoff.pause();
            }
            for (index, packet) in (first..).zip(packets) {
                let slot = base_address.cast::<Packet>().add(index as usize & (size as usize - 1)).cast::<u32>();
                // The GPU may take the packet as soon as it has a header.
                slot.add(1).copy_from_nonoverlapping(packet[1..].as_ptr(), packet.len() - 1);
                AtomicU32::from_ptr(slot).store(packet[0], Ordering::Release);
            }
            rocr().hsa_signal_store_screlease(doorbell_signal, last as i64);
        }
        Ok(())
    }
}
