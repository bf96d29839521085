//! Puts a fault in the program's terms: which kernel, and which of its variables.

use super::{Report, workspace::Workspace};
use crate::{
    base::{
        error::{Cause, Error, Span},
        host_memory,
    },
    device::Kernel,
    map::{Item, Items, MapType, Plan, Reference},
};
use once_cell::race::OnceBool;
use std::{
    ffi::{c_int, c_void},
    mem, ptr,
};

const MOST_LISTED: usize = 8;
/// An address farther than this from every mapping did not come from one.
const FARTHEST: usize = 1 << 30;

fn quoted(item: &Item) -> String {
    item.name
        .expression()
        .map_or_else(|| format!("the data at host address {:#x}", item.begin), |name| format!("'{name}'"))
}

fn described(reference: &Reference, items: &[Item]) -> String {
    format!("{} ({} bytes at {:#x})", quoted(&items[reference.item as usize]), reference.size(), reference.device())
}

fn nearest_mapping(address: usize, plan: &Plan, items: &[Item]) -> Option<String> {
    let distance = |reference: &&Reference| {
        reference.device().saturating_sub(address).max(address.saturating_sub(reference.device() + reference.size()))
    };
    let reference =
        plan.references[1..].iter().min_by_key(distance).filter(|reference| distance(reference) < FARTHEST)?;
    let side = match address.checked_sub(reference.device()) {
        None => format!("{} bytes before", reference.device() - address),
        Some(offset) if offset < reference.size() => format!("{offset} bytes into"),
        Some(offset) => format!("{} bytes after", offset - reference.size()),
    };
    Some(format!("address {address:#x} is {side} the nearest mapping, {}", described(reference, items)))
}

/// Without an address, the likeliest cause is a pointer to data that was never mapped.
fn suspects(plan: &Plan, items: &[Item]) -> Vec<String> {
    let is_host_pointer = |item: &&Item| {
        item.kind & (MapType::ARGUMENT | MapType::LITERAL) == MapType::ARGUMENT && item.reference == 0 && item.base != 0
    };
    let unmapped = items.iter().filter(is_host_pointer).take(MOST_LISTED);
    let mapped: Vec<String> =
        plan.references[1..].iter().take(MOST_LISTED).map(|reference| described(reference, items)).collect();
    let mapped = (!mapped.is_empty()).then(|| format!("its nearest mappings are {}", mapped.join(", ")));
    unmapped
        .map(|item| format!("{} is not mapped, so the kernel got a host address", quoted(item)))
        .chain(mapped)
        .collect()
}

fn kernel_failure(
    kernel: &Kernel,
    action: Option<&'static str>,
    reason: String,
    fault_address: Option<usize>,
    plan: &Plan,
    items: &[Item],
) -> Error {
    let clue = fault_address.and_then(|address| nearest_mapping(address, plan, items));
    let reason = [vec![reason], clue.map_or_else(|| suspects(plan, items), |clue| vec![clue])].concat().join("; ");
    Cause::Kernel {
        kernel: kernel.name.expression().unwrap_or_default(),
        device: kernel.device,
        action,
        reason,
        fault_address,
    }
    .into()
}

/// A device's failure in or after a launch.
#[cold]
pub fn blame(error: Error, kernel: &Kernel, plan: &Plan, items: &[Item]) -> Error {
    match error.0.cause {
        Cause::Device { action, reason, fault_address, .. } => {
            kernel_failure(kernel, Some(action), reason, fault_address, plan, items)
        }
        _ => error,
    }
}

/// Checking each host pointer before a copy would cost a system call, so a bad one is reported when it faults.
/// A program that handles these signals itself keeps them.
pub fn watch_for_faults() {
    extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes the fault's details. With the default action back, the process dies as it would have.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            if (*info).si_code > 0 {
                explain_fault((*info).si_addr() as usize);
            }
            libc::raise(signal);
        }
    }
    static IS_WATCHING: OnceBool = OnceBool::new();
    IS_WATCHING.get_or_init(|| {
        for signal in [libc::SIGSEGV, libc::SIGBUS] {
            // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that its flag names.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                if libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                    (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
                    libc::sigaction(signal, &action, ptr::null_mut());
                }
            }
        }
        true
    });
}

/// Called for a memory fault on this thread. It says nothing of one outside the runtime and its kernels.
///
/// # Safety
/// The interrupted work is never resumed.
unsafe fn explain_fault(address: usize) {
    // SAFETY: the caller's duty.
    let Some(workspace) = (unsafe { Workspace::interrupted() }) else { return };
    // SAFETY: the work that has set the context is never resumed.
    let (items, running) = unsafe { workspace.fault_context.get() };
    let (items, caller, plan) = (&items.map(Items::to_list).unwrap_or_default(), workspace.caller, &workspace.plan);
    if let Some(kernel) = running {
        return kernel_failure(
            kernel,
            None,
            format!("it touched invalid memory at {address:#x}"),
            Some(address),
            plan,
            items,
        )
        .report(caller);
    }
    // The processor names no address that is far out, so an item that is not all there is the next best guess.
    let holds = |item: &&Item| (item.begin..item.end()).contains(&address);
    let is_invalid = |item: &&Item| {
        item.kind.intersects(MapType::TO | MapType::FROM) && !host_memory::is_mapped(&(item.begin..item.end()))
    };
    let item = items.iter().find(holds).or_else(|| items.iter().find(is_invalid)).filter(|_| caller.routine.is_none());
    let span = Span(item.map_or(address..address.saturating_add(1), |item| item.begin..item.end()));
    Cause::BadHostMemory(span).about(item.map(|item| item.name).unwrap_or_default()).abort(caller)
}
