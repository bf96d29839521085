//! A construct's `device` clause. Compilers pass -1 if there is none, and libomp knows the default device.

use super::libomp;
use crate::{
    base::Result,
    device::{Device, Target, device_table},
};

pub const ABSENT: i64 = -1;

#[inline]
fn number(clause: i64) -> i64 {
    if clause == ABSENT { libomp::default_device().into() } else { clause }
}

/// The device, if it has started and has every image.
#[inline]
pub fn ready(clause: i64) -> Option<&'static Device> {
    device_table::ready_for_construct(number(clause))
}

/// Starts the device and loads its images, if need be.
#[inline]
pub fn resolve(clause: i64) -> Result<Target<&'static Device>> {
    let prepare = || device_table::for_construct(number(clause), clause == ABSENT);
    ready(clause).map_or_else(prepare, |device| Ok(Target::Device(device)))
}
