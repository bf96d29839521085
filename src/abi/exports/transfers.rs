//! Copies and fills, at once or as tasks.

use super::{routine, status};
use crate::{
    abi::libomp,
    base::error::{self, Error, Result},
    device::{Target, device_table},
    events::Caller,
    exec::{
        Report,
        copies::{MOST_DIMENSIONS, Memcpy, Memset, Place, Side},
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
    let device = match device_table::for_routine(device)? {
        Target::Host => None,
        Target::Device(device) => Some(device),
    };
    Ok(Place { device, address: pointer as usize })
}

/// Runs `work` as a task with the dependences. By then nobody can be given a status, so a failure ends the program.
unsafe fn as_task(
    caller: Caller,
    count: c_int,
    objects: DependObjects,
    work: impl FnOnce(Caller) -> Result<()> + Send + 'static,
) -> Result<()> {
    let objects = match usize::try_from(count) {
        Ok(0) => &[],
        // SAFETY: the program passes that many objects.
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
            error::fatal(1, "failure of an asynchronous memory routine");
        }
    };
    libomp::spawn_task(&dependences, Box::new(job))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    to_offset: usize,
    from_offset: usize,
    to_device: c_int,
    from_device: c_int,
) -> c_int {
    status("omp_target_memcpy", |caller| {
        Memcpy::linear(place(to, to_device)?, to_offset, place(from, from_device)?, from_offset, size)?.run(caller)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_async(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    to_offset: usize,
    from_offset: usize,
    to_device: c_int,
    from_device: c_int,
    count: c_int,
    objects: DependObjects,
) -> c_int {
    status("omp_target_memcpy_async", |caller| {
        let copy = Memcpy::linear(place(to, to_device)?, to_offset, place(from, from_device)?, from_offset, size)?;
        // SAFETY: the program passes its depend objects.
        unsafe { as_task(caller, count, objects, move |caller| copy.run(caller)) }
    })
}

/// `arrays` are the volume, the two sides' offsets and their extents, the destination first.
/// With two null pointers the program asks how many dimensions there may be.
unsafe fn rectangular(
    name: &'static str,
    ends: [(*const c_void, c_int); 2],
    element: usize,
    dimensions: c_int,
    arrays: [Sizes; 5],
    run: impl FnOnce(Caller, Memcpy) -> Result<()>,
) -> c_int {
    if ends.iter().all(|end| end.0.is_null()) {
        return MOST_DIMENSIONS as c_int;
    }
    status(name, |caller| {
        let count = usize::try_from(dimensions).ok().filter(|count| (1..=MOST_DIMENSIONS).contains(count));
        let count = count.ok_or_else(|| {
            Error::bad_argument(format_args!("there are {dimensions} dimensions, not 1 to {MOST_DIMENSIONS}"))
        })?;
        if element == 0 || arrays.iter().any(|array| array.is_null()) {
            return Err(Error::bad_argument("the element size is 0, or an array of sizes is a null pointer"));
        }
        // SAFETY: the program passes a number for each dimension in each array.
        let arrays = arrays.map(|array| unsafe { slice::from_raw_parts(array, count) });
        let [volume, to_offsets, from_offsets, to_extents, from_extents] = arrays;
        let to = Side { place: place(ends[0].0, ends[0].1)?, offsets: to_offsets, extents: to_extents };
        let from = Side { place: place(ends[1].0, ends[1].1)?, offsets: from_offsets, extents: from_extents };
        run(caller, Memcpy::rectangular(&to, &from, element, volume)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_rect(
    to: *mut c_void,
    from: *const c_void,
    element: usize,
    dimensions: c_int,
    volume: Sizes,
    to_offsets: Sizes,
    from_offsets: Sizes,
    to_extents: Sizes,
    from_extents: Sizes,
    to_device: c_int,
    from_device: c_int,
) -> c_int {
    let (ends, arrays) = (
        [(to.cast_const(), to_device), (from, from_device)],
        [volume, to_offsets, from_offsets, to_extents, from_extents],
    );
    // SAFETY: the same contract.
    unsafe { rectangular("omp_target_memcpy_rect", ends, element, dimensions, arrays, |caller, copy| copy.run(caller)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_rect_async(
    to: *mut c_void,
    from: *const c_void,
    element: usize,
    dimensions: c_int,
    volume: Sizes,
    to_offsets: Sizes,
    from_offsets: Sizes,
    to_extents: Sizes,
    from_extents: Sizes,
    to_device: c_int,
    from_device: c_int,
    count: c_int,
    objects: DependObjects,
) -> c_int {
    let (ends, arrays) = (
        [(to.cast_const(), to_device), (from, from_device)],
        [volume, to_offsets, from_offsets, to_extents, from_extents],
    );
    // SAFETY: the same contract, and the program passes its depend objects.
    unsafe {
        let run = |caller, copy: Memcpy| as_task(caller, count, objects, move |caller| copy.run(caller));
        rectangular("omp_target_memcpy_rect_async", ends, element, dimensions, arrays, run)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memset(to: *mut c_void, byte: c_int, size: usize, device: c_int) -> *mut c_void {
    routine("omp_target_memset", ptr::null_mut(), |caller| {
        Memset::new(place(to, device)?, byte as u8, size)?.run(caller).map(|()| to)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memset_async(
    to: *mut c_void,
    byte: c_int,
    size: usize,
    device: c_int,
    count: c_int,
    objects: DependObjects,
) -> *mut c_void {
    routine("omp_target_memset_async", ptr::null_mut(), |caller| {
        let fill = Memset::new(place(to, device)?, byte as u8, size)?;
        // SAFETY: the program passes its depend objects.
        unsafe { as_task(caller, count, objects, move |caller| fill.run(caller)) }.map(|()| to)
    })
}
