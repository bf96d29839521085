//! Completion signals, and how a thread waits for one.

use crate::{fault, hsa::*};
use omptarget_gpu::{Settings, process};
use omptarget_sdk::{Error, Result, support::lock::Lock};
use once_cell::sync::Lazy;
use std::{ptr, time::Duration};

/// A fault completes no signal, so a waiting thread looks for one this often.
const NAP: Duration = Duration::from_millis(20);

/// How many signals a construct needs at once varies from run to run. With this many, a later run needs no new one.
const BATCH: usize = 32;

/// Arguments of ROCr's wait: how long, in its ticks, and in which state.
type Period = (u64, u32);

/// The first period of a wait, and each later one.
static PERIODS: Lazy<[Period; 2]> = Lazy::new(|| {
    // SAFETY: the attribute has 64 bits.
    let hertz = unsafe { attribute!(u64, hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)) }.unwrap_or(0);
    let ticks = |time: Duration| (time.as_secs_f64() * hertz as f64) as u64;
    let nap = (ticks(NAP), HSA_WAIT_STATE_BLOCKED);
    match Settings::spin() {
        Some(Duration::ZERO) => [nap; 2],
        Some(spin) => [(ticks(spin), HSA_WAIT_STATE_ACTIVE), nap],
        None => [(nap.0, HSA_WAIT_STATE_ACTIVE); 2],
    }
});

/// No command refers to these. A new signal would cost a call of the kernel's driver.
static SPARE: Lock<Vec<hsa_signal_t>> = Lock::new(Vec::new());

/// The completion of one command: it is 1 until that has ended, and then 0. It must outlive its own command and each
/// that waits for it.
pub(crate) struct Signal(hsa_signal_t);

impl Signal {
    #[inline]
    pub(crate) fn new() -> Outcome<Self> {
        let spare = SPARE.lock().pop();
        let signal = spare.map_or_else(Self::create_batch, Ok)?;
        // SAFETY: the signal is live, and no command refers to it.
        unsafe { rocr().hsa_signal_silent_store_relaxed(signal, 1) };
        Ok(Self(signal))
    }

    /// Gives one, and leaves the others spare.
    #[cold]
    fn create_batch() -> Outcome<hsa_signal_t> {
        // SAFETY: with no consumers listed, the call takes only its result.
        let create = || unsafe { query!(hsa_signal_create(0, 0, ptr::null())) };
        (1..BATCH).try_for_each(|_| create().map(|signal| SPARE.lock().push(signal)))?;
        create()
    }

    #[inline]
    pub(crate) fn raw(&self) -> hsa_signal_t {
        self.0
    }

    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        // SAFETY: the signal is live.
        unsafe { rocr().hsa_signal_load_scacquire(self.0) > 0 }
    }

    #[inline]
    pub(crate) fn wait(&self) -> Result<()> {
        let [mut period, later] = *PERIODS;
        loop {
            // SAFETY: the signal is live.
            match unsafe { rocr().hsa_signal_wait_scacquire(self.0, HSA_SIGNAL_CONDITION_LT, 1, period.0, period.1) } {
                0 => return Ok(()),
                ..0 => return Err(Error::new("ROCr reports that a copy failed")),
                _ => fault::check()?,
            }
            period = later;
        }
    }
}

impl Drop for Signal {
    #[inline]
    fn drop(&mut self) {
        // In a forked child, a thread that it lacks may hold the lock.
        if !process::is_forked() {
            SPARE.lock().push(self.0);
        }
    }
}
