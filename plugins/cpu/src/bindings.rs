//! The routines that answer differently on each device. Images get these in place of libomp's.

use crate::{
    MAX_DEVICES, indirect,
    libomp::Location,
    runtime::{self, Controls},
};
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

static NUMBERS: [AtomicI32; MAX_DEVICES] = [const { AtomicI32::new(0) }; MAX_DEVICES];

pub fn set_device_number(device: usize, number: i32) {
    NUMBERS[device].store(number, Relaxed);
}

#[inline(never)]
pub fn controls(device: usize) -> &'static Controls {
    static CONTROLS: [OnceBox<Controls>; MAX_DEVICES] = [const { OnceBox::new() }; MAX_DEVICES];
    CONTROLS[device].get_or_init(|| Controls::read(NUMBERS[device].load(Relaxed)).into())
}

// Any of libomp's threads may call these, so the device must be built into the function: each has its own instance.
extern "C" fn device_number<const DEVICE: usize>() -> i32 {
    NUMBERS[DEVICE].load(Relaxed)
}

extern "C" fn max_teams<const DEVICE: usize>() -> u32 {
    controls(DEVICE).teams.load(Relaxed)
}

extern "C" fn teams_thread_limit<const DEVICE: usize>() -> u32 {
    controls(DEVICE).teams_thread_limit.load(Relaxed)
}

extern "C" fn set_num_teams<const DEVICE: usize>(teams: i32) {
    set_if_positive(&controls(DEVICE).teams, teams);
}

extern "C" fn set_teams_thread_limit<const DEVICE: usize>(threads: i32) {
    set_if_positive(&controls(DEVICE).teams_thread_limit, threads);
}

fn set_if_positive(variable: &AtomicU32, value: i32) {
    if value > 0 {
        variable.store(value as u32, Relaxed);
    }
}

extern "C" fn push_num_teams<const DEVICE: usize>(_: Location, _thread: i32, teams: i32, thread_limit: i32) {
    runtime::push_num_teams_on_libomp(controls(DEVICE), teams, thread_limit);
}

extern "C" fn translate<const DEVICE: usize>(host: usize) -> usize {
    indirect::translate(DEVICE, host)
}

extern "C" fn is_initial_device() -> i32 {
    0
}

/// The address of a generic function's instance for a device.
macro_rules! instance {
    ($function:ident, $device:expr) => {
        instance!($function, $device, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
            32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63)
    };
    ($function:ident, $device:expr, $($index:literal)+) => {{
        let instances: [*const (); MAX_DEVICES] = [$($function::<$index> as _),+];
        instances[$device]
    }};
}

pub fn find(device: usize, name: &[u8], is_on_libomp: bool) -> Option<usize> {
    let function = match (name, without_fortran_suffix(name)) {
        (_, b"omp_get_device_num") => instance!(device_number, device),
        (_, b"omp_is_initial_device") => is_initial_device as _,
        (_, b"omp_get_max_teams") => instance!(max_teams, device),
        (_, b"omp_get_teams_thread_limit") => instance!(teams_thread_limit, device),
        (b"omp_set_num_teams", _) => instance!(set_num_teams, device),
        (b"omp_set_teams_thread_limit", _) => instance!(set_teams_thread_limit, device),
        (b"__kmpc_push_num_teams", _) if is_on_libomp => instance!(push_num_teams, device),
        (b"__llvm_omp_indirect_call_lookup", _) => instance!(translate, device),
        _ => return None,
    };
    Some(function as usize)
}

pub fn without_fortran_suffix(name: &[u8]) -> &[u8] {
    name.strip_suffix(b"_").unwrap_or(name)
}
