//! The native handles that `interop` gives to libraries that use HSA.

use crate::{device::AmdGpu, fault::PendingWork, packet_queue::PacketQueue};
use omptarget_gpu::Driver;
use omptarget_sdk::{Interop, Result, ffi, support::lock::Lock};
use std::{ffi::c_void, ptr};

/// From OpenMP's Additional Definitions.
const HSA: i32 = 7;
const AMD: i32 = 1;

/// The queues of `targetsync`, and whether an object has each. A queue takes milliseconds to make, so it is kept.
#[derive(Default)]
pub(crate) struct ForeignQueues(Lock<Vec<(&'static PacketQueue, bool)>>);

fn wait_for(queue: &PacketQueue) -> Result<()> {
    let _pending = PendingWork::new();
    queue.mark()?.wait()
}

impl ForeignQueues {
    /// Waits for the queues that objects have.
    pub(crate) fn wait(&self) -> Result<()> {
        let taken: Vec<_> = self.0.lock().iter().filter(|(_, is_taken)| *is_taken).map(|(queue, _)| *queue).collect();
        taken.into_iter().try_for_each(wait_for)
    }

    fn take_spare(&self) -> Option<&'static PacketQueue> {
        let mut queues = self.0.lock();
        let (queue, is_taken) = queues.iter_mut().find(|(_, is_taken)| !is_taken)?;
        *is_taken = true;
        Some(queue)
    }

    /// Gives the queue with this handle, and notes whether an object still has it.
    fn find(&self, handle: *mut c_void, stays_taken: bool) -> Option<&'static PacketQueue> {
        let mut queues = self.0.lock();
        let (queue, is_taken) = queues.iter_mut().find(|(queue, _)| queue.raw().cast() == handle)?;
        *is_taken = stays_taken;
        Some(queue)
    }
}

impl AmdGpu {
    fn take_foreign_queue(&self) -> Result<&'static PacketQueue> {
        if let Some(spare) = self.foreign_queues.take_spare() {
            return Ok(spare);
        }
        let queue = Box::leak(Box::new(PacketQueue::new(self.context.agent.handle)?));
        self.foreign_queues.0.lock().push((queue, true));
        Ok(queue)
    }
}

impl Interop for AmdGpu {
    fn create_interop(&self, _preferred_runtime: i32, with_queue: bool) -> Result<ffi::__tgt_interop> {
        self.context.enter()?;
        Ok(ffi::__tgt_interop {
            runtime_id: HSA,
            runtime_name: c"hsa".as_ptr(),
            vendor_id: AMD,
            vendor_name: c"amd".as_ptr(),
            device: ptr::from_ref(&self.context.agent.handle).cast_mut().cast(),
            device_type: c"hsa_agent_t *".as_ptr(),
            queue: if with_queue { self.take_foreign_queue()?.raw().cast() } else { ptr::null_mut() },
            queue_type: c"hsa_queue_t *".as_ptr(),
            ..Default::default()
        })
    }

    fn sync_interop(&self, interop: &ffi::__tgt_interop) -> Result<()> {
        self.context.enter()?;
        self.foreign_queues.find(interop.queue, true).map_or(Ok(()), wait_for)
    }

    fn destroy_interop(&self, interop: &ffi::__tgt_interop) -> Result<()> {
        self.foreign_queues.find(interop.queue, false);
        Ok(())
    }
}
