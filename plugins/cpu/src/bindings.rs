//! The routines that answer differently on a device. Images get these in place of libomp's.

use crate::{MOST_DEVICES, indirect};
use std::sync::atomic::{AtomicI32, Ordering};

static NUMBERS: [AtomicI32; MOST_DEVICES] = [const { AtomicI32::new(0) }; MOST_DEVICES];

pub fn set_device_number(device: usize, number: i32) {
    NUMBERS[device].store(number, Ordering::Relaxed);
}

// Any of libomp's threads may call these, so only the function's own address can tell the device.
extern "C" fn device_number<const DEVICE: usize>() -> i32 {
    NUMBERS[DEVICE].load(Ordering::Relaxed)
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
        let instances: [*const (); MOST_DEVICES] = [$($function::<$index> as _),+];
        instances[$device]
    }};
}

pub fn find(device: usize, name: &[u8]) -> Option<usize> {
    let function = match without_fortran_suffix(name) {
        b"omp_get_device_num" => instance!(device_number, device),
        b"omp_is_initial_device" => is_initial_device as _,
        b"__llvm_omp_indirect_call_lookup" => instance!(translate, device),
        _ => return None,
    };
    Some(function as usize)
}

pub fn without_fortran_suffix(name: &[u8]) -> &[u8] {
    name.strip_suffix(b"_").unwrap_or(name)
}
