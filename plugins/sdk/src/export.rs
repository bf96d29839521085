//! The macro that gives a [`crate::Plugin`] its C symbols.

/// Exports a plugin as `__tgt_rtl_*`.
///
/// `machines` lists the ELF machines of the images that it takes (0: not ELF). `groups` lists which of `fill`,
/// `events`, `interop`, `calls_host` and `synchronize_device` its devices implement.
///
/// ```text
/// export_plugin!(Cuda, machines: [190], groups: [fill, events, interop]);
/// ```
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty, machines: [$($machine:expr),+], groups: [$($group:ident),*]) => {
        const _: () = {
            use ::std::ffi::{c_char, c_void};
            use $crate::ffi::*;
            type Address = *mut c_void;
            type Async = *mut __tgt_async_info;

            static ADAPTER: $crate::adapter::Adapter<$plugin> = $crate::adapter::Adapter::new();

            #[unsafe(export_name = "__tgt_rtl_machines")]
            #[unsafe(link_section = ".omptarget.machines")]
            static MACHINES: [u16; [$($machine),+].len()] = [$($machine),+];

            $crate::export_functions! {
                is_valid_binary(image: *mut __tgt_device_image) -> i32;
                number_of_devices() -> i32;
                init_device(device: i32) -> i32;
                load_binary(device: i32, image: *mut __tgt_device_image) -> *mut __tgt_target_table;
                data_alloc(device: i32, size: i64, host: Address, kind: i32) -> Address;
                data_submit(device: i32, to: Address, from: Address, size: i64) -> i32;
                data_retrieve(device: i32, to: Address, from: Address, size: i64) -> i32;
                data_delete(device: i32, block: Address) -> i32;
                run_target_region(device: i32, kernel: Address, args: *mut Address, offsets: *mut isize, count: i32) -> i32;
                run_target_team_region(device: i32, kernel: Address, args: *mut Address, offsets: *mut isize, count: i32,
                    teams: i32, threads: i32, trips: u64) -> i32;
                synchronize(device: i32, info: Async) -> i32;
                query_async(device: i32, info: Async) -> i32;
                flush(device: i32, info: Async) -> ();
                data_submit_async(device: i32, to: Address, from: Address, size: i64, info: Async) -> i32;
                data_retrieve_async(device: i32, to: Address, from: Address, size: i64, info: Async) -> i32;
                data_exchange_async(source: i32, from: Address, target: i32, to: Address, size: i64, info: Async) -> i32;
                run_target_region_async(device: i32, kernel: Address, args: *mut Address, offsets: *mut isize, count: i32,
                    info: Async) -> i32;
                run_target_team_region_async(device: i32, kernel: Address, args: *mut Address, offsets: *mut isize,
                    count: i32, teams: i32, threads: i32, trips: u64, info: Async) -> i32;
                init_requires(flags: i64) -> i64;
                is_data_exchangable(source: i32, target: i32) -> i32;
                data_exchange(source: i32, from: Address, target: i32, to: Address, size: i64) -> i32;
                set_info_flag(bits: u32) -> ();
                set_rpc_handler(handler: __tgt_rpc_handler) -> ();
                print_device_info(device: i32) -> ();
                last_error() -> *const c_char;
                last_fault_address() -> Address;
                get_properties(device: i32, out: *mut __tgt_device_properties) -> i32;
                get_uid(device: i32) -> *const c_char;
                rank_binary(device: i32, image: *mut __tgt_device_image) -> i32;
                set_device_number(device: i32, number: i32, count: i32) -> ();
                unload_binary(device: i32, table: *mut __tgt_target_table) -> i32;
                run_kernel(device: i32, kernel: Address, launch: *mut __tgt_launch, info: Async) -> i32;
                data_copy_batch(device: i32, direction: i32, copies: *const __tgt_copy, count: u64, info: Async) -> i32;
                data_copy_strided(device: i32, direction: i32, copy: *const __tgt_strided_copy, info: Async) -> i32;
                data_lock(device: i32, host: Address, size: i64, device_address: *mut Address) -> i32;
                data_unlock(device: i32, host: Address) -> i32;
                is_accessible(device: i32, address: *const c_void, size: i64) -> i32;
                is_pinned(device: i32, host: *const c_void, size: i64) -> i32;
            }
            $($crate::export_plugin!(@$group);)*
        };
    };
    (@fill) => {
        $crate::export_functions! { data_fill(device: i32, to: Address, byte: u8, size: i64, info: Async) -> i32; }
    };
    (@calls_host) => {
        $crate::export_functions! { calls_host(device: i32, kernel: Address) -> i32; }
    };
    (@synchronize_device) => {
        $crate::export_functions! { synchronize_device(device: i32) -> i32; }
    };
    (@events) => {
        $crate::export_functions! {
            create_event(device: i32, out: *mut Address) -> i32;
            record_event(device: i32, event: Address, info: Async) -> i32;
            wait_event(device: i32, event: Address, info: Async) -> i32;
            sync_event(device: i32, event: Address) -> i32;
            destroy_event(device: i32, event: Address) -> i32;
        }
    };
    (@interop) => {
        $crate::export_functions! {
            create_interop(device: i32, runtime: i32, with_queue: i32, out: *mut __tgt_interop) -> i32;
            sync_interop(device: i32, interop: *mut __tgt_interop) -> i32;
            destroy_interop(device: i32, interop: *mut __tgt_interop) -> i32;
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_functions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(export_name = concat!("__tgt_rtl_", stringify!($name)))]
        #[allow(unused_unsafe, reason = "some of the adapter's methods are safe")]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: both have the contract of this function in the plugin header, which binds the C caller.
            unsafe { ADAPTER.$name($($argument),*) }
        }
        // Fails to compile unless the signature is the header's.
        const _: fn(&mut __tgt_plugin_table) = |table| table.$name = Some($name);
    )*};
}
