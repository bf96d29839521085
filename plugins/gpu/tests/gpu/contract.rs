//! The parts of the device runtime's contract that no packaged C compiler produces.

use crate::lazy::{Lazy, gpu, kernel, launch};
use omptarget_gpu::{Global, Gpu, Kernel, Mode, Module, Queues, Settings};
use omptarget_sdk::{Entry, Image, Result, ffi};
use std::ffi::CStr;

fn teams_for(gpu: &Gpu, kernel: &Kernel, trips: u64) -> Result<u32> {
    Ok(gpu.geometry(kernel, 1024, &launch(&mut 0, trips))?.teams[0])
}

#[test]
fn a_kernel_without_a_loop_gets_a_thread_for_each_trip_or_is_refused() {
    let (gpu, kernel) = (gpu(Settings { max_teams: 5, ..Settings::default() }), kernel(48, 6, 0).unwrap());
    assert_eq!(kernel.mode, Mode::NoLoop);
    for (trips, teams) in [(0, 1), (128, 1), (129, 2), (128 << 20, 1 << 20)] {
        assert_eq!(teams_for(&gpu, &kernel, trips).unwrap(), teams);
    }
    for trips in [(128 << 20) + 1, u64::MAX] {
        assert!(teams_for(&gpu, &kernel, trips).unwrap_err().to_string().contains("a thread for each"));
    }
}

#[test]
fn the_longest_loop_stays_within_the_grid() {
    let gpu = gpu(Settings { reuse_teams: false, ..Settings::default() });
    for mode in 1..=3 {
        assert_eq!(teams_for(&gpu, &kernel(40, mode, 0).unwrap(), u64::MAX).unwrap(), 1 << 20);
    }
}

#[test]
fn unknown_kernel_layouts_are_refused() {
    assert!(kernel(56, 2, 0).unwrap_err().to_string().contains("an environment of 56 bytes"));
    assert!(kernel(48, 9, 0).unwrap_err().to_string().contains("execution mode 9"));
}

/// An image whose globals all have this size, and must not be touched.
struct Untouchable(usize);

impl Module for Untouchable {
    type Driver = Lazy;

    const INIT_KERNEL: &CStr = c"init";
    const FINI_KERNEL: &CStr = c"fini";

    fn global(&self, _: &CStr) -> Result<Option<Global>> {
        Ok(Some(Global { address: 0x1000, size: self.0 }))
    }
    fn queues(&self) -> &Queues<Lazy> {
        unreachable!()
    }
    fn run(&self, _: &CStr) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn unknown_device_environments_are_refused() {
    for size in [4, 56] {
        let started = gpu(Settings::default()).start_image(&Untouchable(size), &Image::from_bytes(&[]), &[]);
        assert!(started.unwrap_err().to_string().contains(&format!("device environment has {size} bytes")));
    }
}

#[test]
fn a_variable_that_is_smaller_on_the_gpu_is_refused() {
    let variable = |size, flags| Untouchable(8).variable(&Entry { name: c"v", host_address: 1, size, flags });
    assert_eq!(variable(8, 0).unwrap(), Some(0x1000));
    assert_eq!(variable(40, ffi::TGT_ENTRY_VTABLE).unwrap(), Some(0x1000));
    assert!(variable(9, 0).unwrap_err().to_string().contains("9 bytes on the host and only 8"));
}
