//! The listeners that are libraries of their own: loading them, and answering their questions.

use super::{Event, devices, to_abi};
use crate::base::{
    Name, Site, host_memory, settings,
    stack::{self, Asker},
};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use omptarget_listener::{self as listener, Callback, Connect, RawLocation, Reply, Runtime, Text};
use omptarget_support::{message, setting};
use once_cell::race::{OnceBool, OnceBox};
use std::{error::Error, mem::ManuallyDrop, ptr, slice};

/// Each listener's name, and the variable that asks for it.
const KNOWN: [(&str, &str); 2] = [("check", CHECK), ("profile", PROFILE)];
const CHECK: &str = "LIBOMPTARGET_CHECK";
const PROFILE: &str = "LIBOMPTARGET_PROFILE";

static CONNECTED: OnceBox<Vec<Callback>> = OnceBox::new();

/// Each variable holds a file's name, so only a blank or a word such as `off` turns it off.
fn is_wanted(variable: &'static str) -> bool {
    matches!(setting::switch(variable), Ok(Some(true)) | Err(_))
}

pub fn start() {
    let connected: Vec<Callback> = (KNOWN.into_iter().filter(|(_, variable)| is_wanted(variable)))
        .filter_map(|(name, variable)| {
            connect(name)
                .inspect_err(|reason| message::warning(format_args!("{variable} is ignored: {reason}")))
                .ok()?
        })
        .collect();
    if !connected.is_empty() {
        CONNECTED.get_or_init(|| Box::new(connected));
        super::activate();
    }
}

fn connect(name: &str) -> Result<Option<Callback>, String> {
    let path = settings::own_folder().unwrap_or_default().join(format!("libomptarget.listener.{name}.so"));
    let explain = |error: libloading::Error| error.source().unwrap_or(&error).to_string();
    log::debug!("loading the listener {}", path.display());
    // SAFETY: a listener is built with the runtime, and the symbol's name holds their version. It is never closed.
    let connect = unsafe {
        let library = ManuallyDrop::new(Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL).map_err(explain)?);
        *library.get::<Connect>(listener::connect_symbol!()).map_err(explain)?
    };
    Ok(connect(&RUNTIME))
}

/// Whether the profiler is on, which counts the waits that run-ahead would remove.
pub fn counts_waits() -> bool {
    CONNECTED.get().is_some() && is_wanted(PROFILE)
}

pub fn has_checker() -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    CONNECTED.get().is_some() && ANSWER.get_or_init(|| is_wanted(CHECK))
}

pub fn listen(event: &Event<'_>) {
    if let Some(connected) = CONNECTED.get() {
        to_abi::send(event, connected);
    }
}

static RUNTIME: Runtime =
    Runtime { find_location, find_expression, find_return_address, copy_from_host, copy_from_device };

extern "C" fn find_location(site: listener::Site, reply: &Reply<*const RawLocation<'_>>) {
    if let Some(place) = Site::new(site.0 as *const ()).location() {
        let (file, function) = (Text::from(&*place.file), Text::from(&*place.function));
        reply.send(ptr::from_ref(&RawLocation { file, function, line: place.line, column: place.column }).cast());
    }
}

extern "C" fn find_expression(name: listener::Name, reply: &Reply<*const Text<'_>>) {
    if let Some(expression) = Name::new(name.0 as *const _).expression() {
        reply.send(ptr::from_ref(&Text::from(&*expression)).cast());
    }
}

#[inline(never)]
extern "C" fn find_return_address() -> usize {
    stack::return_address(Asker::Listener)
}

unsafe extern "C" fn copy_from_host(address: usize, into: *mut u8, size: usize) -> bool {
    // SAFETY: `Runtime::read_host` passes the parts of a slice.
    host_memory::read(address, unsafe { slice::from_raw_parts_mut(into, size) }).is_ok()
}

unsafe extern "C" fn copy_from_device(number: i32, address: usize, into: *mut u8, size: usize) -> bool {
    // SAFETY: `Runtime::read_device` passes the parts of a slice, and requires the device's range to be live.
    unsafe { devices().read(number, address, slice::from_raw_parts_mut(into, size)) }
}
