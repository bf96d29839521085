//! Data constructs and launches, in every form that a compiler has emitted.
//!
//! The `nowait` forms have four more parameters, for dependences. libomp has already honoured those, and some releases
//! do not pass them, so they are not declared.

use super::{FAILURE, SUCCESS};
use crate::{
    abi::{
        construct,
        decode::{Expansion, RawClauses, RawLaunch},
        nowait,
    },
    base::{Name, Site},
    events::{Caller, ConstructKind},
    exec::Work,
};
use omptarget_ffi::{__tgt_kernel_arguments, __tgt_kernel_arguments_v1, __tgt_mapper_fn, ident_t, map_name_t};
use std::{cell::Cell, ffi::c_void, ptr};

type Pointers = *mut *mut c_void;

fn caller(location: *const ident_t, nowait: bool) -> Caller {
    Caller { site: Site::new(location), routine: None, nowait }
}

/// Loose parameters, in the form that launches have had since Clang 15.
fn version_1(
    count: u32,
    bases: Pointers,
    begins: Pointers,
    sizes: *mut i64,
    types: *mut i64,
    names: *mut map_name_t,
    mappers: *mut __tgt_mapper_fn,
    trips: u64,
) -> __tgt_kernel_arguments_v1 {
    __tgt_kernel_arguments_v1 { version: 1, count, bases, begins, sizes, types, names, mappers, trips }
}

macro_rules! data_constructs {
    ($($kind:ident: [$(($nowait:literal, $with_mappers:ident, $legacy:ident)),*];)*) => {$(
        $(
            #[inline(never)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $with_mappers(
                location: *const ident_t, device: i64, count: u32, bases: Pointers, begins: Pointers, sizes: *mut i64,
                types: *mut i64, names: *mut map_name_t, mappers: *mut __tgt_mapper_fn,
            ) {
                let arrays = version_1(count, bases, begins, sizes, types, names, mappers, 0);
                // SAFETY: the arguments are a compiler's.
                unsafe {
                    let caller = caller(location, $nowait);
                    let (work, clauses) = (<Work>::Data(ConstructKind::$kind), RawClauses::of(&arrays));
                    match construct::device_for(caller, device) {
                        Some(device) if $nowait => nowait::start(caller, device, &work, clauses, true),
                        Some(device) => construct::run(caller, device, work, clauses),
                        None => {}
                    }
                }
            }

            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $legacy(
                device: i64, count: u32, bases: Pointers, begins: Pointers, sizes: *mut i64, types: *mut i64,
            ) {
                let (location, names, mappers) = (ptr::null(), ptr::null_mut(), ptr::null_mut());
                // SAFETY: the same call, without names or mappers.
                unsafe { $with_mappers(location, device, count, bases, begins, sizes, types, names, mappers) }
            }
        )*
    )*};
}

data_constructs! {
    EnterData: [
        (false, __tgt_target_data_begin_mapper, __tgt_target_data_begin),
        (true, __tgt_target_data_begin_nowait_mapper, __tgt_target_data_begin_nowait)
    ];
    ExitData: [
        (false, __tgt_target_data_end_mapper, __tgt_target_data_end),
        (true, __tgt_target_data_end_nowait_mapper, __tgt_target_data_end_nowait)
    ];
    Update: [
        (false, __tgt_target_data_update_mapper, __tgt_target_data_update),
        (true, __tgt_target_data_update_nowait_mapper, __tgt_target_data_update_nowait)
    ];
}

type Arguments = *const __tgt_kernel_arguments;

/// # Safety
/// The arguments are a compiler's, and outlive the result.
#[inline(always)]
unsafe fn launch<'a>(caller: Caller, region: *const c_void, teams: i32, threads: i32, raw: Arguments) -> RawLaunch<'a> {
    // SAFETY: `RawLaunch::new` has the same condition.
    unsafe { RawLaunch::new(region as usize, teams, threads, raw) }
        .unwrap_or_else(|error| construct::abort(error, caller.site, caller.nowait))
}

/// A status other than success makes the program run the region on the host.
#[inline(never)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_kernel(
    location: *const ident_t,
    device: i64,
    teams: i32,
    threads: i32,
    region: *const c_void,
    arguments: Arguments,
) -> i32 {
    // SAFETY: the arguments are a compiler's.
    unsafe {
        let caller = caller(location, false);
        let raw = launch(caller, region, teams, threads, arguments);
        if raw.is_nowait() {
            return __tgt_target_kernel_nowait(location, device, teams, threads, region, arguments);
        }
        let Some(device) = construct::device_for(caller, device) else { return FAILURE };
        construct::run(caller, device, Work::Target(raw), raw.clauses());
    }
    SUCCESS
}

#[inline(never)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_kernel_nowait(
    location: *const ident_t,
    device: i64,
    teams: i32,
    threads: i32,
    region: *const c_void,
    arguments: Arguments,
) -> i32 {
    // SAFETY: the arguments are a compiler's.
    unsafe {
        let caller = caller(location, true);
        let raw = launch(caller, region, teams, threads, arguments);
        let Some(device) = construct::device_for(caller, device) else { return FAILURE };
        nowait::start(caller, device, &Work::Target(raw).decoded(), raw.clauses(), raw.is_loop());
    }
    SUCCESS
}

/// The forms of Clang 13 and 14, whose loose parameters are those of version 1.
macro_rules! loose_launches {
    ($(($versioned:ident, $teams:ident, $plain:ident, $legacy_teams:ident, $legacy:ident);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $teams(
            location: *const ident_t, device: i64, region: *const c_void, count: u32, bases: Pointers, begins: Pointers,
            sizes: *mut i64, types: *mut i64, names: *mut map_name_t, mappers: *mut __tgt_mapper_fn, teams: i32,
            threads: i32,
        ) -> i32 {
            let arguments = version_1(count, bases, begins, sizes, types, names, mappers, NEXT_TRIPS.take());
            // SAFETY: the arguments are a compiler's.
            unsafe { $versioned(location, device, teams, threads, region, (&raw const arguments).cast()) }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $plain(
            location: *const ident_t, device: i64, region: *const c_void, count: u32, bases: Pointers, begins: Pointers,
            sizes: *mut i64, types: *mut i64, names: *mut map_name_t, mappers: *mut __tgt_mapper_fn,
        ) -> i32 {
            let arguments = version_1(count, bases, begins, sizes, types, names, mappers, 0);
            // SAFETY: the arguments are a compiler's.
            unsafe { $versioned(location, device, RawLaunch::NO_TEAMS, 0, region, (&raw const arguments).cast()) }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $legacy_teams(
            device: i64, region: *const c_void, count: u32, bases: Pointers, begins: Pointers, sizes: *mut i64,
            types: *mut i64, teams: i32, threads: i32,
        ) -> i32 {
            let (site, names, mappers) = (ptr::null(), ptr::null_mut(), ptr::null_mut());
            // SAFETY: the same call, without names or mappers.
            unsafe { $teams(site, device, region, count, bases, begins, sizes, types, names, mappers, teams, threads) }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $legacy(
            device: i64, region: *const c_void, count: u32, bases: Pointers, begins: Pointers, sizes: *mut i64,
            types: *mut i64,
        ) -> i32 {
            let (site, names, mappers) = (ptr::null(), ptr::null_mut(), ptr::null_mut());
            // SAFETY: the same call, without names or mappers.
            unsafe { $plain(site, device, region, count, bases, begins, sizes, types, names, mappers) }
        }
    )*};
}

loose_launches! {
    (__tgt_target_kernel, __tgt_target_teams_mapper, __tgt_target_mapper, __tgt_target_teams, __tgt_target);
    (__tgt_target_kernel_nowait, __tgt_target_teams_nowait_mapper, __tgt_target_nowait_mapper,
        __tgt_target_teams_nowait, __tgt_target_nowait);
}

thread_local! {
    /// Clang 13 and 14 send a loop's trip count just before its launch.
    static NEXT_TRIPS: Cell<u64> = const { Cell::new(0) };
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_push_target_tripcount_mapper(_location: *const ident_t, _device: i64, trips: u64) {
    NEXT_TRIPS.set(trips);
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_push_target_tripcount(_device: i64, trips: u64) {
    NEXT_TRIPS.set(trips);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_mapper_num_components(handle: *mut c_void) -> i64 {
    // SAFETY: a mapper passes the handle that it was given.
    unsafe { (*handle.cast::<Expansion<'_>>()).count() as i64 }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_push_mapper_component(
    handle: *mut c_void,
    base: *const c_void,
    begin: *const c_void,
    size: i64,
    bits: i64,
    name: map_name_t,
) {
    // SAFETY: a mapper passes the handle that it was given, and one of its components.
    unsafe { (*handle.cast::<Expansion<'_>>()).push(base as usize, begin as usize, size, bits as u64, Name::new(name)) }
}

/// libomp calls this for a `nowait` task until the handle is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_nowait_query(handle: Pointers) {
    // SAFETY: libomp passes the place where a deferred construct left its handle.
    unsafe { handle.as_mut().into_iter().for_each(|handle| nowait::poll(handle)) }
}
