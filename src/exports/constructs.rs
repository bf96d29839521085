//! Data constructs and launches, in every form that a compiler has emitted.
//!
//! The `nowait` forms have four more parameters, for dependences. libomp has already honoured those, and some releases
//! do not pass them, so they are not declared.

use super::{FAILURE, SUCCESS};
use crate::{
    decode::{Expansion, Launch, RawClauses},
    events::{Caller, ConstructKind},
    exec,
    source::{Name, Site},
};
use omptarget_ffi::{__tgt_kernel_arguments, __tgt_mapper_fn, ident_t, map_name_t};
use std::{cell::Cell, ffi::c_void, ptr};

type Pointers = *mut *mut c_void;

#[inline(always)]
unsafe fn caller(location: *const ident_t, nowait: bool) -> Caller {
    // SAFETY: compilers pass null or an `ident_t`.
    Caller { site: unsafe { Site::new(location) }, routine: None, nowait }
}

macro_rules! data_constructs {
    ($($kind:ident: $shared:ident, [$(($nowait:literal, $with_mappers:ident, $legacy:ident)),*];)*) => {$(
        #[inline(never)]
        unsafe fn $shared(location: *const ident_t, nowait: bool, device: i64, clauses: &RawClauses) {
            // SAFETY: the arguments are a compiler's.
            unsafe { exec::data(caller(location, nowait), device, ConstructKind::$kind, clauses) }
        }
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $with_mappers(
                location: *const ident_t, device: i64, count: i32, bases: Pointers, begins: Pointers, sizes: *const i64,
                types: *const i64, names: *const map_name_t, mappers: *const __tgt_mapper_fn,
            ) {
                let clauses = RawClauses { count, bases, begins, sizes, types, names, mappers };
                // SAFETY: the arguments are a compiler's.
                unsafe { $shared(location, $nowait, device, &clauses) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $legacy(
                device: i64, count: i32, bases: Pointers, begins: Pointers, sizes: *const i64, types: *const i64,
            ) {
                let (location, names, mappers) = (ptr::null(), ptr::null(), ptr::null());
                // SAFETY: the same call, without names or mappers.
                unsafe { $with_mappers(location, device, count, bases, begins, sizes, types, names, mappers) }
            }
        )*
    )*};
}

data_constructs! {
    EnterData: enter_data, [
        (false, __tgt_target_data_begin_mapper, __tgt_target_data_begin),
        (true, __tgt_target_data_begin_nowait_mapper, __tgt_target_data_begin_nowait)
    ];
    ExitData: exit_data, [
        (false, __tgt_target_data_end_mapper, __tgt_target_data_end),
        (true, __tgt_target_data_end_nowait_mapper, __tgt_target_data_end_nowait)
    ];
    Update: update, [
        (false, __tgt_target_data_update_mapper, __tgt_target_data_update),
        (true, __tgt_target_data_update_nowait_mapper, __tgt_target_data_update_nowait)
    ];
}

/// A status other than success makes the program run the region on the host.
#[inline(never)]
unsafe fn target(location: *const ident_t, nowait: bool, device: i64, launch: &Launch, clauses: &RawClauses) -> i32 {
    // SAFETY: the arguments are a compiler's.
    if unsafe { exec::target(caller(location, nowait), device, launch, clauses) } { SUCCESS } else { FAILURE }
}

macro_rules! launches {
    ($(($nowait:literal, $versioned:ident, $teams:ident, $plain:ident, $legacy_teams:ident, $legacy:ident);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $versioned(
            location: *const ident_t, device: i64, teams: i32, threads: i32, region: *const c_void,
            arguments: *const __tgt_kernel_arguments,
        ) -> i32 {
            // SAFETY: the arguments are a compiler's.
            unsafe {
                match Launch::versioned(region as usize, teams, threads, arguments) {
                    Ok((launch, clauses)) => target(location, $nowait || launch.nowait, device, &launch, &clauses),
                    Err(error) => error.abort(caller(location, $nowait)),
                }
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $teams(
            location: *const ident_t, device: i64, region: *const c_void, count: i32, bases: Pointers, begins: Pointers,
            sizes: *const i64, types: *const i64, names: *const map_name_t, mappers: *const __tgt_mapper_fn, teams: i32,
            threads: i32,
        ) -> i32 {
            let launch = Launch::loose(region as usize, teams, threads, NEXT_TRIPS.take());
            let clauses = RawClauses { count, bases, begins, sizes, types, names, mappers };
            // SAFETY: the arguments are a compiler's.
            unsafe { target(location, $nowait, device, &launch, &clauses) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $plain(
            location: *const ident_t, device: i64, region: *const c_void, count: i32, bases: Pointers, begins: Pointers,
            sizes: *const i64, types: *const i64, names: *const map_name_t, mappers: *const __tgt_mapper_fn,
        ) -> i32 {
            let launch = Launch::loose(region as usize, Launch::NO_TEAMS, 0, 0);
            let clauses = RawClauses { count, bases, begins, sizes, types, names, mappers };
            // SAFETY: the arguments are a compiler's.
            unsafe { target(location, $nowait, device, &launch, &clauses) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $legacy_teams(
            device: i64, region: *const c_void, count: i32, bases: Pointers, begins: Pointers, sizes: *const i64,
            types: *const i64, teams: i32, threads: i32,
        ) -> i32 {
            let (site, names, mappers) = (ptr::null(), ptr::null(), ptr::null());
            // SAFETY: the same call, without names or mappers.
            unsafe { $teams(site, device, region, count, bases, begins, sizes, types, names, mappers, teams, threads) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $legacy(
            device: i64, region: *const c_void, count: i32, bases: Pointers, begins: Pointers, sizes: *const i64,
            types: *const i64,
        ) -> i32 {
            // SAFETY: the same call, without names or mappers.
            unsafe { $plain(ptr::null(), device, region, count, bases, begins, sizes, types, ptr::null(), ptr::null()) }
        }
    )*};
}

launches! {
    (false, __tgt_target_kernel, __tgt_target_teams_mapper, __tgt_target_mapper, __tgt_target_teams, __tgt_target);
    (true, __tgt_target_kernel_nowait, __tgt_target_teams_nowait_mapper, __tgt_target_nowait_mapper,
        __tgt_target_teams_nowait, __tgt_target_nowait);
}

thread_local! {
    /// Clang 13 and 14 send a loop's trip count just before its launch.
    static NEXT_TRIPS: Cell<u64> = const { Cell::new(0) };
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_push_target_tripcount_mapper(_location: *const ident_t, _device: i64, trips: u64) {
    NEXT_TRIPS.set(trips);
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_push_target_tripcount(_device: i64, trips: u64) {
    NEXT_TRIPS.set(trips);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_mapper_num_components(handle: *const Expansion<'_>) -> i64 {
    // SAFETY: a mapper passes the handle that it was given.
    unsafe { (*handle).count() as i64 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_push_mapper_component(
    handle: *mut Expansion<'_>,
    base: *const c_void,
    begin: *const c_void,
    size: i64,
    bits: i64,
    name: map_name_t,
) {
    // SAFETY: a mapper passes the handle that it was given, and one of its components.
    unsafe { (*handle).push(base as usize, begin as usize, size, bits as u64, Name::new(name)) }
}

/// libomp calls this for a `nowait` task until the handle is null.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_target_nowait_query(handle: Pointers) {
    // SAFETY: libomp passes the place where a deferred construct left its handle.
    unsafe { handle.as_mut().into_iter().for_each(|handle| exec::poll(handle)) }
}
