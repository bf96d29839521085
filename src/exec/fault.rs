//! Faults, in the program's terms: which kernel, and which of its variables.
//!
//! Checking each host pointer before a copy would cost a system call, so a bad one is reported when it faults. The
//! handler is async-signal-safe. It reads only the thread's workspace and the running construct's own strings, formats
//! into a buffer on its stack, and writes that out. Then the process dies.
//!
//! Listeners allocate and lock. If there is one, it is told last, and an alarm ends the process should that hang.

use super::{failure::MANDATORY, workspace::Workspace};
use crate::{
    base::{Cause, Error, Name, READER, Span, Variable, host_memory},
    device::Kernel,
    events::{self, Event},
    map::{Item, Items, MapType, Reference},
};
use omptarget_support::message;
use once_cell::race::OnceBox;
use std::{
    ffi::{CStr, c_int, c_void},
    io::{self, Write},
    mem, ptr,
};

const MAX_LISTED: usize = 8;
/// An address farther than this from every mapping did not come from one.
const FARTHEST: usize = 1 << 30;
const LISTENER_SECONDS: u32 = 5;

/// Parses a name of the running construct's, without asking the loader whether it is still there.
fn variable(name: Name) -> Variable<'static> {
    // SAFETY: a compiler's name is a C string, and a running construct's binary is loaded.
    let text = (name.address() != 0).then(|| unsafe { CStr::from_ptr(name.address() as *const _) });
    text.and_then(|text| Some(READER.get()?.parse(text.to_str().ok()?))).unwrap_or_default()
}

fn write_item(out: &mut dyn Write, item: Item) -> io::Result<()> {
    match variable(item.name).expression {
        Some(expression) => write!(out, "'{expression}'"),
        None => write!(out, "the data at host address {:#x}", item.begin),
    }
}

/// Writes the mapping that is nearest to the address. Failing that, it writes the pointers to data that is not mapped,
/// which are the likeliest cause, and the kernel's mappings.
fn write_suspects(
    out: &mut dyn Write,
    address: Option<usize>,
    references: &[Reference],
    items: &dyn Items,
) -> io::Result<()> {
    let write_mapping = |out: &mut dyn Write, reference: &Reference| {
        write_item(out, items.get(reference.item as usize))?;
        write!(out, " ({} bytes at {:#x})", reference.size(), reference.device())
    };
    let mappings = references.iter().skip(1);
    let distance =
        |it: &Reference, at: usize| it.device().saturating_sub(at).max(at.saturating_sub(it.device() + it.size()));
    if let Some(address) = address
        && let Some(nearest) = mappings.clone().min_by_key(|it| distance(it, address))
        && distance(nearest, address) < FARTHEST
    {
        let (bytes, side) = match address.checked_sub(nearest.device()) {
            Some(offset) if offset < nearest.size() => (offset, "into"),
            offset => (distance(nearest, address), if offset.is_some() { "after" } else { "before" }),
        };
        write!(out, "; address {address:#x} is {bytes} bytes {side} the nearest mapping, ")?;
        return write_mapping(out, nearest);
    }
    let is_host_pointer = |item: &Item| {
        item.kind & (MapType::ARGUMENT | MapType::LITERAL) == MapType::ARGUMENT && item.reference == 0 && item.base != 0
    };
    for item in all(items).filter(is_host_pointer).take(MAX_LISTED) {
        write!(out, "; ")?;
        write_item(out, item)?;
        write!(out, " is not mapped, so the kernel got a host address")?;
    }
    mappings.take(MAX_LISTED).enumerate().try_for_each(|(index, reference)| {
        write!(out, "{}", if index == 0 { "; its nearest mappings are " } else { ", " })?;
        write_mapping(out, reference)
    })
}

fn all(items: &dyn Items) -> impl Iterator<Item = Item> {
    (0..items.count()).map(|index| items.get(index))
}

/// Turns a device's failure in or after a launch into the kernel's.
#[cold]
pub fn blame(error: Error, kernel: &Kernel, references: &[Reference], items: Option<&dyn Items>) -> Error {
    let Cause::Device { action, reason, fault_address, .. } = error.0.cause else { return error };
    let mut reason = reason.into_bytes();
    drop(items.map(|items| write_suspects(&mut reason, fault_address, references, items)));
    kernel_failure(kernel, Some(action), &reason, fault_address)
}

fn kernel_failure(kernel: &Kernel, action: Option<&'static str>, reason: &[u8], fault_address: Option<usize>) -> Error {
    let (name, reason) = (kernel.name.expression().unwrap_or_default(), String::from_utf8_lossy(reason).into());
    Cause::Kernel { kernel: name, device: kernel.device, action, reason, fault_address }.into()
}

/// The starts of the handler's two lines. Making them reads the environment.
static PREFIXES: OnceBox<[String; 2]> = OnceBox::new();

/// A program that handles these signals itself keeps them.
pub fn watch_for_faults() {
    extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the system passes the fault's details. With the default action back, `raise` ends the process, so the
        // interrupted work is never resumed.
        unsafe {
            // `SA_RESETHAND` would not do this when another handler has passed the signal on.
            libc::signal(signal, libc::SIG_DFL);
            if let Some(workspace) = Workspace::interrupted().filter(|_| (*info).si_code > 0) {
                report(workspace, (*info).si_addr() as usize);
            }
            libc::raise(signal);
        }
    }
    PREFIXES.get_or_init(|| Box::new(["error", "fatal error 1"].map(message::prefix)));
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that `SA_SIGINFO` asks for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            if libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = on_fault as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

/// A message that is cut off if it is too long.
type Line = io::Cursor<[u8; 4096]>;

fn written(line: &Line) -> &[u8] {
    &line.get_ref()[..line.position() as usize]
}

/// Aborts unless the fault was a kernel's.
///
/// # Safety
/// The workspace's work is never resumed.
unsafe fn report(workspace: &Workspace, address: usize) {
    // SAFETY: the work is never resumed, by this function's contract.
    let ((items, kernel), caller) = (unsafe { workspace.fault_context.get() }, workspace.caller);
    let Some([error_prefix, fatal_prefix]) = PREFIXES.get() else { return };
    // The processor names no address that is far out, so an item that is not all there is the next best guess.
    let is_invalid = |item: &Item| {
        item.kind.intersects(MapType::TO | MapType::FROM) && !host_memory::is_mapped(&(item.begin..item.end()))
    };
    let item = items.filter(|_| kernel.is_none()).and_then(|items| {
        all(items).find(|item| (item.begin..item.end()).contains(&address)).or_else(|| all(items).find(is_invalid))
    });
    let name = item.map(|item| item.name).unwrap_or_default();
    let cause = Cause::BadHostMemory(Span(item.map_or(address..address.saturating_add(1), |it| it.begin..it.end())));

    let (line, mut reason) = (&mut Line::new([0; _]), 0..0);
    let mut format = || {
        write!(line, "{error_prefix}")?;
        caller.routine.map_or(Ok(()), |routine| write!(line, "{routine}: "))?;
        if let Some(Kernel { name, device, .. }) = kernel {
            write!(line, "kernel {} failed on device {device}: ", variable(*name).expression.unwrap_or_default())?;
            let start = written(line).len();
            write!(line, "it touched invalid memory at {address:#x}")?;
            items.map_or(Ok(()), |items| write_suspects(line, Some(address), &workspace.plan.references, items))?;
            reason = start..written(line).len();
        } else {
            write!(line, "{cause}")?;
            variable(name).expression.map_or(Ok(()), |expression| write!(line, "; variable '{expression}'"))?;
        }
        let first_name = items.and_then(|items| variable(all(items).next()?.name).declared);
        let kernel = kernel.and_then(|kernel| variable(kernel.name).expression);
        // SAFETY: the construct is running, so its binary is loaded.
        let place = READER.get().and_then(|reader| unsafe { reader.running_location(caller.site, kernel) });
        match (place, variable(name).declared.or(first_name)) {
            (Some(place), _) if !place.file.is_empty() => write!(line, "; at {place}"),
            (Some(place), Some(declared)) => write!(line, "; at line {}; see {declared}", place.line),
            _ if caller.routine.is_some() => Ok(()),
            _ => write!(line, "; compile with -g for source lines and variable names"),
        }
    };
    drop(format());
    message::write_line(written(line), b"");

    if events::is_active() {
        // SAFETY: neither call has a precondition, and `abort` ignores the argument that a handler gets.
        unsafe { (libc::signal(libc::SIGALRM, libc::abort as *const () as usize), libc::alarm(LISTENER_SECONDS)) };
        let error = &kernel
            .map_or_else(|| cause.about(name), |it| kernel_failure(it, None, &written(line)[reason], Some(address)));
        events::send(&Event::Failed { caller, error });
    }
    if kernel.is_none() {
        message::write_line(fatal_prefix.as_bytes(), MANDATORY.as_bytes());
        message::try_flush_output();
        std::process::abort()
    }
}
