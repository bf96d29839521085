//! Model checking.

pub mod schedule {
    pub fn point() {}

    pub fn pause(backoff: &mut omptarget_support::lock::Backoff) {
        backoff.pause();
    }
}
