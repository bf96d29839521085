//! Level Zero's handles for the `interop` construct, as OpenMP's Additional Definitions list them.

use crate::{api::*, card::Card, device::Device};
use omptarget_sdk::{Interop, Result, ffi::__tgt_interop};

const OMP_IFR_LEVEL_ZERO: i32 = 6;
const VENDOR_INTEL: i32 = 8;

fn queue_of(interop: &__tgt_interop) -> Option<ze_command_queue_handle_t> {
    (!interop.queue.is_null()).then_some(ze_command_queue_handle_t(interop.queue.cast()))
}

impl Device {
    /// The queue is one of `foreign_queues` until this returns.
    pub fn wait_for_foreign(&self, queue: ze_command_queue_handle_t) -> Result<()> {
        self.card.check_usable()?;
        // SAFETY: the queue came from `create_interop`, and is live.
        self.card.check_wait(unsafe { ze!(zeCommandQueueSynchronize(queue, FOREVER)) })
    }
}

impl Interop for Device {
    /// Level Zero is the only foreign runtime on offer.
    fn create_interop(&self, _preferred_runtime: i32, with_queue: bool) -> Result<__tgt_interop> {
        self.card.check_usable()?;
        let Card { hardware, context, .. } = self.card;
        let description = Card::queue_description(hardware.compute_engine);
        // SAFETY: the handles are of one driver, and the ordinal is the device's.
        let create = |out| unsafe { ze!(zeCommandQueueCreate(*context, hardware.handle, &description, out)) };
        let queue = if with_queue { self.card.check_status(output(create))? } else { Default::default() };
        self.foreign_queues.lock().unwrap().extend(with_queue.then_some(queue));
        Ok(__tgt_interop {
            runtime_id: OMP_IFR_LEVEL_ZERO,
            runtime_name: c"level_zero".as_ptr(),
            vendor_id: VENDOR_INTEL,
            vendor_name: c"intel".as_ptr(),
            platform: hardware.driver.handle.0.cast(),
            platform_type: c"ze_driver_handle_t".as_ptr(),
            device: hardware.handle.0.cast(),
            device_type: c"ze_device_handle_t".as_ptr(),
            context: context.0.cast(),
            context_type: c"ze_context_handle_t".as_ptr(),
            queue: queue.0.cast(),
            queue_type: c"ze_command_queue_handle_t".as_ptr(),
            ..Default::default()
        })
    }

    fn sync_interop(&self, interop: &__tgt_interop) -> Result<()> {
        queue_of(interop).map_or(Ok(()), |queue| self.wait_for_foreign(queue))
    }

    fn destroy_interop(&self, interop: &__tgt_interop) -> Result<()> {
        let Some(queue) = queue_of(interop).filter(|_| releases_objects()) else { return Ok(()) };
        self.sync_interop(interop)?;
        self.foreign_queues.lock().unwrap().retain(|other| other.0 != queue.0);
        // SAFETY: the queue is idle, and this is its last use.
        Ok(unsafe { ze!(zeCommandQueueDestroy(queue)) }?)
    }
}
