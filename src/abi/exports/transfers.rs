//! Copies and fills, at once or as tasks.

use super::{FAILURE, SUCCESS, routine};
use crate::{
    abi::libomp,
    base::{Error, Result, fatal},
    device::device_table,
    events::Caller,
    exec::{
        Report,
        copies::{MAX_DIMENSIONS, Memcpy, Memset, Place, Side},
    },
};
use omptarget_ffi::kmp_depend_info;
use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

/// An `omp_depend_t` points at one dependence.
type DependObjects = *const *const kmp_depend_info;
type Sizes = *const usize;

fn place(pointer: *const c_void, device: c_int) -> Result<Place> {
    Ok(Place { device: device_table::for_routine(device)?.device(), address: pointer as usize })
}

/// Runs `work` as a task with the dependences. By then nobody can be given a status, so a failure ends the program.
///
/// # Safety
/// `objects` is null or leads to `count` depend objects.
unsafe fn as_task(
    caller: Caller,
    count: c_int,
    objects: DependObjects,
    work: impl FnOnce(Caller) -> Result<()> + Send + 'static,
) -> Result<()> {
    let objects = match usize::try_from(count) {
        Ok(0) => &[],
        // SAFETY: the list is not null, so it has that many objects by this function's contract.
        Ok(count) if !objects.is_null() => unsafe { slice::from_raw_parts(objects, count) },
        _ => return Err(Error::bad_argument(format_args!("there is no list of {count} depend objects"))),
    };
    // SAFETY: an initialised object points at its dependence.
    let dependences: Option<Vec<_>> = objects.iter().map(|&object| unsafe { object.as_ref() }.copied()).collect();
    let dependences = dependences.ok_or_else(|| Error::bad_argument("a depend object is not initialised"))?;
    let caller = Caller { nowait: true, ..caller };
    let job = move || {
        if let Err(failure) = work(caller) {
            failure.report(caller);
            fatal(1, "failure of an asynchronous memory routine");
        }
    };
    libomp::spawn_task(&dependences, Box::new(job))
}

/// `arrays` are the volume, the two sides' offsets and their extents, the destination first.
///
/// # Safety
/// Each array is null or has a number for each dimension.
unsafe fn rectangular(ends: [Place; 2], element: usize, dimensions: c_int, arrays: [Sizes; 5]) -> Result<Memcpy> {
    let Some(count) = usize::try_from(dimensions).ok().filter(|count| (1..=MAX_DIMENSIONS).contains(count)) else {
        return Err(Error::bad_argument(format_args!("there are {dimensions} dimensions, not 1 to {MAX_DIMENSIONS}")));
    };
    if element == 0 || arrays.iter().any(|array| array.is_null()) {
        return Err(Error::bad_argument("the element size is 0, or an array of sizes is a null pointer"));
    }
    // SAFETY: no array is null, so each has `count` numbers by this function's contract.
    let arrays = arrays.map(|array| unsafe { slice::from_raw_parts(array, count) });
    let [volume, to_offsets, from_offsets, to_extents, from_extents] = arrays;
    let to = Side { place: ends[0], offsets: to_offsets, extents: to_extents };
    Memcpy::rectangular(&to, &Side { place: ends[1], offsets: from_offsets, extents: from_extents }, element, volume)
}

/// Defines a routine and its asynchronous form. `$check` checks the arguments, and evaluates to the work.
macro_rules! routines {
    ($(fn $now:ident, $later:ident($($name:ident: $type:ty),*) -> $result:ty,
        $success:expr, $failure:expr, $check:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $now($($name: $type),*) -> $result {
            routine(stringify!($now), $failure, |caller| $check?.run(caller).map(|()| $success))
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $later($($name: $type,)* count: c_int, objects: DependObjects) -> $result {
            routine(stringify!($later), $failure, |caller| {
                let work = $check?;
                // SAFETY: OpenMP has the program pass that many depend objects.
                unsafe { as_task(caller, count, objects, move |caller| work.run(caller)) }.map(|()| $success)
            })
        }
    )*};
}

routines! {
    fn omp_target_memcpy, omp_target_memcpy_async(
        to: *mut c_void, from: *const c_void, size: usize, to_offset: usize, from_offset: usize, to_device: c_int,
        from_device: c_int
    ) -> c_int, SUCCESS, FAILURE, {
        Memcpy::linear(place(to, to_device)?, to_offset, place(from, from_device)?, from_offset, size)
    }

    fn omp_target_memcpy_rect, omp_target_memcpy_rect_async(
        to: *mut c_void, from: *const c_void, element: usize, dimensions: c_int, volume: Sizes, to_offsets: Sizes,
        from_offsets: Sizes, to_extents: Sizes, from_extents: Sizes, to_device: c_int, from_device: c_int
    ) -> c_int, SUCCESS, FAILURE, {
        // With two null pointers the program asks how many dimensions there may be.
        if to.is_null() && from.is_null() {
            return Ok(MAX_DIMENSIONS as c_int);
        }
        let ends = [place(to, to_device)?, place(from, from_device)?];
        // SAFETY: OpenMP has the program pass a number for each dimension in each array.
        unsafe { rectangular(ends, element, dimensions, [volume, to_offsets, from_offsets, to_extents, from_extents]) }
    }

    fn omp_target_memset, omp_target_memset_async(
        to: *mut c_void, byte: c_int, size: usize, device: c_int
    ) -> *mut c_void, to, ptr::null_mut(), {
        Memset::new(place(to, device)?, byte as u8, size)
    }
}
