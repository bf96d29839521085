//! Catches the host touching device memory, which faults.

use crate::{checker::Checker, faults, issue::Issue, mpi, region::Region};
use omptarget_sdk::support::objects;
use std::{
    ffi::{c_int, c_void},
    mem,
    ops::Range,
    ptr,
    sync::OnceLock,
};

const MAX_FRAMES: usize = 32;
/// The frames of this handler and of the signal trampoline.
const OWN_FRAMES: usize = 2;
/// A Fortran descriptor has from 0 to 15 dimensions.
const DESCRIPTOR_BYTES: Range<usize> = 24..512;
/// Its version is a date, and follows its pointer and its element size.
const DESCRIPTOR_VERSIONS: Range<u32> = 20_180_000..21_000_000;

struct Trap {
    checker: &'static Checker,
    previous: libc::sigaction,
}

static TRAP: OnceLock<Trap> = OnceLock::new();

pub fn install(checker: &'static Checker) {
    // SAFETY: all zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
    TRAP.get_or_init(|| unsafe {
        // The first call loads the unwinder, which a handler should not have to do.
        libc::backtrace([ptr::null_mut()].as_mut_ptr(), 1);
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, &mut previous);
        Trap { checker, previous }
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(Trap { checker, previous }) = TRAP.get() else { return };
    // SAFETY: the handler was installed with SA_SIGINFO, and the system sets the address for SIGSEGV.
    let address = unsafe { (*info).si_addr() } as usize;
    let mut frames = [ptr::null_mut(); MAX_FRAMES];
    let is_strict = omptarget_strict::is_device_address(address);
    let tracker = checker.tracker();
    // The checker itself never touches the strict device's addresses, but another fault may be its own.
    let tracker = if is_strict { Some(tracker.lock()) } else { tracker.try_lock() };
    let region = tracker.and_then(|tracker| faults::nearest(&tracker, address));
    if is_strict || region.is_some_and(|region| region.holds(address) && region.released.is_none()) {
        // SAFETY: the array has `MAX_FRAMES` elements.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MAX_FRAMES as c_int) } as usize;
        // All but the first are return addresses, which lie after their calls.
        let callers = frames[..count].iter().skip(OWN_FRAMES).enumerate();
        let stack: Vec<_> = callers.map(|(depth, &frame)| frame as usize - depth.min(1)).collect();
        let is_allowed =
            stack.iter().any(|&code| mpi::holds(code)) || region.is_some_and(|it| is_descriptor(checker, &it));
        if is_allowed && region.is_some_and(|region| region.holds(address)) && omptarget_strict::expose_to_host(address)
        {
            return;
        }
        // The runtime's own handler reports a device pointer that a clause names as the host's.
        let object = |address| objects::at(address, |object| object.position);
        let is_in_runtime = object(frames[OWN_FRAMES] as usize) == object(checker.runtime.find_location as usize);
        if !(is_in_runtime && previous.sa_flags & libc::SA_SIGINFO != 0) {
            checker.report(Issue::HostAccess { stack, address, region });
        }
        checker.flush();
        // SAFETY: null stands for all streams. What the program has printed would otherwise be lost.
        unsafe { libc::fflush(ptr::null_mut()) };
    }
    // SAFETY: the action was in place before, and a handler with SA_SIGINFO takes these arguments. Otherwise it gets
    // the signal once this handler has returned.
    unsafe {
        if previous.sa_flags & libc::SA_SIGINFO != 0 && previous.sa_sigaction > libc::SIG_IGN {
            let handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) =
                mem::transmute(previous.sa_sigaction);
            handler(signal, info, context);
        } else {
            libc::sigaction(signal, previous, ptr::null_mut());
            libc::raise(signal);
        }
    }
}

/// For `use_device_addr` of an allocatable or a pointer, Flang's host code reads the device's copy of the descriptor.
fn is_descriptor(checker: &Checker, region: &Region) -> bool {
    if region.host == 0 || region.released.is_some() || !DESCRIPTOR_BYTES.contains(&region.size) {
        return false;
    }
    let mut bytes = vec![0; region.size];
    // SAFETY: the region is a mapping that has not been released, as checked above.
    let is_read = unsafe { checker.runtime.read_device(region.device, region.address, &mut bytes) };
    let version = u32::from_ne_bytes(bytes.as_chunks().0[4]);
    is_read && DESCRIPTOR_VERSIONS.contains(&version)
}
