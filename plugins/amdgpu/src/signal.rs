//! Completion signals, and how a thread waits for one.

use crate::{fault, hsa::*};
use omptarget_gpu::Settings;
use omptarget_sdk::{Error, Result};
use once_cell::sync::Lazy;
use std::ptr;

/// How often a waiting thread looks for a fault. It spins through the first such period, and sleeps after that.
const CHECKS_PER_SECOND: u64 = 100;

struct Waiting {
    period_ticks: u64,
    first_state: u32,
}

static WAITING: Lazy<Waiting> = Lazy::new(|| {
    // SAFETY: the attribute has 64 bits.
    let hertz = unsafe { attribute!(u64, hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)) };
    Waiting {
        period_ticks: hertz.unwrap_or(0) / CHECKS_PER_SECOND,
        first_state: if Settings::waits_passively() { HSA_WAIT_STATE_BLOCKED } else { HSA_WAIT_STATE_ACTIVE },
    }
});

/// It is 1 while its command is pending, and 0 after. It is never destroyed, so a copy of it stays valid.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Signal(hsa_signal_t);

impl Signal {
    pub(crate) fn new() -> Outcome<Self> {
        // SAFETY: with no consumers listed, the call takes only its result.
        unsafe { query!(hsa_signal_create(0, 0, ptr::null())) }.map(Self)
    }

    #[inline]
    pub(crate) fn raw(self) -> hsa_signal_t {
        self.0
    }

    /// Comes before the command that will complete the signal. No earlier command may still refer to it.
    #[inline]
    pub(crate) fn reset(self) {
        // SAFETY: the signal is live.
        unsafe { rocr().hsa_signal_silent_store_relaxed(self.0, 1) }
    }

    #[inline]
    pub(crate) fn is_pending(self) -> bool {
        // SAFETY: the signal is live.
        unsafe { rocr().hsa_signal_load_scacquire(self.0) > 0 }
    }

    /// Waits for the signal's command, or until `is_obsolete` says that the signal has gone on to another.
    #[inline]
    pub(crate) fn wait(self, is_obsolete: impl Fn() -> bool) -> Result<()> {
        let &Waiting { period_ticks, first_state: mut state } = &*WAITING;
        while !is_obsolete() {
            // SAFETY: the signal is live.
            match unsafe { rocr().hsa_signal_wait_scacquire(self.0, HSA_SIGNAL_CONDITION_LT, 1, period_ticks, state) } {
                0 => break,
                ..0 => return Err(Error::new("ROCr reports that a copy failed")),
                _ => fault::check()?,
            }
            state = HSA_WAIT_STATE_BLOCKED;
        }
        Ok(())
    }
}
