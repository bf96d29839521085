//! Device numbers and UIDs, for C and for Fortran.

use super::routine;
use crate::{
    abi::ompt,
    base::Error,
    device::{Target, device_table},
};
use omptarget_ffi::{self as ffi, __tgt_fortran_scalar as Descriptor};
use std::{
    ffi::{CStr, c_char, c_int},
    ptr, slice,
};

const HOST_UID: &CStr = c"HOST";
/// GCC's name for the host.
const OTHER_HOST_UID: &CStr = c"OMP_INITIAL_DEVICE";
const INVALID_DEVICE: c_int = -2;

macro_rules! device_counts {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> c_int {
            device_table::count() as c_int
        }
    )*};
}

// The count is also the host's number. A kernel's `omp_get_device_num` is bound to its device's own.
device_counts!(omp_get_initial_device omp_get_device_num);

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_num_devices() -> c_int {
    ompt::connect_on_query();
    omp_get_initial_device()
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_get_num_devices() -> c_int {
    omp_get_num_devices()
}

fn uid_of(number: i64) -> Option<&'static CStr> {
    if number == INVALID_DEVICE.into() {
        return None;
    }
    routine("omp_get_uid_from_device", None, |_| {
        Ok(Some(match device_table::slot(number)? {
            Target::Host => HOST_UID,
            Target::Device(slot) => slot.uid(),
        }))
    })
}

fn number_of(uid: &[u8]) -> c_int {
    let count = device_table::count();
    if uid == HOST_UID.to_bytes() || uid == OTHER_HOST_UID.to_bytes() {
        return count as c_int;
    }
    device_table::slots().find(|slot| slot.uid().to_bytes() == uid).map_or(INVALID_DEVICE, |slot| slot.number)
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_uid_from_device(number: c_int) -> *const c_char {
    uid_of(number.into()).map_or(ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_device_from_uid(uid: *const c_char) -> c_int {
    routine("omp_get_device_from_uid", INVALID_DEVICE, |_| {
        // SAFETY: the program passes null or a C string.
        let uid = (!uid.is_null()).then(|| unsafe { CStr::from_ptr(uid) });
        uid.map(|uid| number_of(uid.to_bytes())).ok_or_else(|| Error::bad_argument("the UID is a null pointer"))
    })
}

/// `integer function (uid)` with `character(*) uid`, whose length follows the other arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_device_from_uid_(uid: *const u8, length: usize) -> c_int {
    // SAFETY: Fortran passes that many characters.
    let text = if length == 0 { &[] } else { unsafe { slice::from_raw_parts(uid, length) } };
    number_of(text.split(|&byte| byte == 0).next().unwrap_or_default().trim_ascii_end())
}

/// `character(:), pointer`, which Flang returns in a descriptor that comes before the other arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_uid_from_device_8_(result: *mut Descriptor, number: *const i64) {
    // SAFETY: Fortran passes the number by reference.
    let uid = uid_of(unsafe { *number });
    let descriptor = Descriptor {
        address: uid.map_or(ptr::null(), |uid| uid.as_ptr().cast()),
        length: uid.map_or(0, CStr::count_bytes),
        version: ffi::TGT_CFI_VERSION as i32,
        rank: 0,
        type_: ffi::TGT_CFI_TYPE_CHAR as i8,
        attribute: ffi::TGT_CFI_ATTRIBUTE_POINTER as u8,
        extra: 0,
    };
    // SAFETY: Fortran passes room for the result.
    unsafe { result.write(descriptor) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_uid_from_device_(result: *mut Descriptor, number: *const i32) {
    // SAFETY: Fortran passes room for the result, and the number by reference.
    unsafe { omp_get_uid_from_device_8_(result, &i64::from(*number)) }
}

/// OpenMP 6.1: the most that a `dyn_groupprivate` clause can get.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_gprivate_limit(number: c_int, _access_group: c_int) -> usize {
    routine("omp_get_gprivate_limit", 0, |_| {
        Ok(match device_table::slot(number.into())? {
            Target::Host => 0,
            Target::Device(slot) => slot.info.properties.group_memory_bytes as usize,
        })
    })
}
