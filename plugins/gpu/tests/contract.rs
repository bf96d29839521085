//! The parts of the device runtime's contract that no packaged C compiler produces.

use omptarget_gpu::{Global, Gpu, Kernel, Limits, Mode, Module, Settings};
use omptarget_sdk::{Identity, Image, Launch, Result, ffi};
use std::ffi::CStr;

fn gpu(settings: Settings) -> Gpu {
    let limits =
        Limits { warp: 32, default_threads: 128, default_teams: 3200, max_teams: [1 << 20; 3], parallelism: 1 };
    Gpu { identity: Identity::default(), limits, settings }
}

fn kernel(environment_bytes: usize, mode: u8) -> Result<Kernel> {
    let mut environment = vec![0; environment_bytes];
    environment[2] = mode;
    Kernel::describe(c"k", |name| Ok((name == c"k_kernel_environment").then(|| environment.clone())))
}

fn teams_for(gpu: &Gpu, kernel: &Kernel, trips: u64) -> Result<u32> {
    let launch = Launch {
        flags: ffi::TGT_LAUNCH_TEAMS,
        arguments: &mut [],
        packed_bytes: 0,
        environment_index: None,
        teams: [0; 3],
        threads: [0; 3],
        dynamic_shared_bytes: 0,
        trips,
    };
    Ok(gpu.geometry(kernel, 1024, &launch)?.teams[0])
}

#[test]
fn a_kernel_without_a_loop_gets_a_thread_for_each_trip_or_is_refused() {
    let (gpu, kernel) = (gpu(Settings { max_teams: 5, ..Settings::default() }), kernel(48, 6).unwrap());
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
        assert_eq!(teams_for(&gpu, &kernel(40, mode).unwrap(), u64::MAX).unwrap(), 1 << 20);
    }
}

#[test]
fn unknown_kernel_layouts_are_refused() {
    assert!(kernel(56, 2).unwrap_err().to_string().contains("an environment of 56 bytes"));
    assert!(kernel(48, 9).unwrap_err().to_string().contains("execution mode 9"));
}

/// An image with a device environment of this size, which must not be touched.
struct Untouchable(usize);

impl Module for Untouchable {
    const INIT_KERNEL: &CStr = c"init";
    const FINI_KERNEL: &CStr = c"fini";

    fn global(&self, _: &CStr) -> Result<Option<Global>> {
        Ok(Some(Global { address: 0x1000, size: self.0 }))
    }
    fn read(&self, _: usize, _: &mut [u8]) -> Result<()> {
        unreachable!()
    }
    fn write(&self, _: usize, _: &[u8]) -> Result<()> {
        unreachable!()
    }
    fn allocate(&self, _: usize) -> Result<usize> {
        unreachable!()
    }
    fn free(&self, _: usize) -> Result<()> {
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
