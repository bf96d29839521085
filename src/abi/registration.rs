//! A binary's constructor registers its device code, and its destructor unregisters it.

use super::{decode, exit, libomp, ompt, source, undeferred};
use crate::{
    base::{Policy, READER, RunAhead, SETTINGS, fork},
    device::{self, Binary, device_table, discovery, registry},
    events::{self, Event},
    exec,
};
use std::sync::atomic::{AtomicBool, Ordering};

/// Gives the lower layers what they need from this one. A construct may fail before any binary has registered.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        READER.get_or_init(|| &(&source::Compilers as _));
        events::connect(&(&device_table::AllDevices as _), &(send_to_sinks as _));
    }
    at_load
};

/// Runs before any other work, from whichever entry point comes first.
pub fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if !HAS_STARTED.swap(true, Ordering::AcqRel) {
        super::fork::watch();
        fork::postponed(events::start);
        // The handler that was registered last runs first. A listener's must find the core frozen.
        if events::is_active() {
            super::fork::watch();
        }
    }
}

/// Most runs have one sink, so the others are not even called.
fn send_to_sinks(event: &Event<'_>) {
    set_up(event);
    if events::info::flags() != 0 {
        events::info::listen(event);
    }
    if ompt::is_listening() {
        ompt::listen(event);
    }
    events::listeners::listen(event);
    if matches!(event, Event::ConstructBegan { .. }) && events::listeners::has_checker() {
        decode::miscompiled::listen(event);
    }
}

/// Does the set-up that a program needs only once it uses a device.
fn set_up(event: &Event<'_>) {
    match event {
        Event::DeviceStarted { .. } => {
            exec::watch_for_faults();
            ompt::connect();
            if SETTINGS.run_ahead != RunAhead::Off {
                exit::watch();
            }
        }
        Event::ImageLoaded { .. } => exit::watch(),
        _ => {}
    }
}

pub fn register(decode: impl FnOnce() -> Binary) {
    start();
    fork::postponed(|| {
        let binary = decode();
        // A driver shuts down in an exit handler that it registers when it starts. Only later handlers can still use
        // it, and the binary registers its own right after this call.
        if SETTINGS.policy != Policy::Disabled && (SETTINGS.start_early || binary.has_destructors) {
            discovery::Discovery::of(&binary);
        }
        undeferred::intercept(&binary);
        ompt::tasks::intercept(&binary);
        registry::add(binary);
        device::default_device_to_set().into_iter().for_each(libomp::set_default_device);
        if SETTINGS.start_early {
            device::start_default_gpu();
        }
    })
}

pub fn unregister(descriptor: usize) {
    let Some((id, binary)) = registry::find(descriptor) else { return };
    if binary.is_executable || exit::has_begun() {
        return exit::finish_binary(id, &binary);
    }
    fork::postponed(|| {
        registry::remove(descriptor);
        undeferred::forget_tasks();
        device_table::started().for_each(|device| device.unload(id, &binary));
        discovery::announce(&binary, false);
        exit::watch();
    })
}
