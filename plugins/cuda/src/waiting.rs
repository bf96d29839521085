//! How a thread waits for the GPU. Left to itself the driver spins, on a core that the rank may need.

use crate::status::{Failure, Status};
use omptarget_sdk::Result;
use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    /// In the driver's own call, which spins or sleeps as the context's flags say.
    Driver,
    /// It polls for this long, and then sleeps on an event.
    SleepAfter(Duration),
}

impl Waiting {
    /// Polls for as long as this way of waiting does, and gives whether the work is done.
    #[inline]
    pub(crate) fn poll(self, query: impl Fn() -> std::result::Result<(), Failure>) -> Result<bool> {
        let (Self::SleepAfter(spin), mut began) = (self, None) else { return Ok(false) };
        loop {
            match query() {
                Err(failure) if failure.is(Status::CUDA_ERROR_NOT_READY) => {}
                answer => return Ok(answer.map(|()| true)?),
            }
            if began.get_or_insert_with(Instant::now).elapsed() >= spin {
                return Ok(false);
            }
        }
    }
}
