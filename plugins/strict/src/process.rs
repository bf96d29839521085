//! The program's end of a kernel process.

use crate::{
    protocol::{self, Failure, Purpose, Reply, Request, Setup},
    violations,
};
use omptarget_sdk::{
    Error, Identity, Result,
    support::{
        lock::{Lock, RawLock},
        objects,
    },
};
use std::{
    ffi::CString,
    io::{self, Read},
    ops::Range,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    process::Command,
    ptr,
    sync::{
        Once, OnceLock,
        atomic::{AtomicBool, AtomicPtr, Ordering},
    },
};

const EXECUTABLE: &str = "omptarget-strict-kernels";
/// Settings that would make the kernel process report on itself, or change its one device.
const UNSET: [&str; 7] = [
    "LIBOMPTARGET_CPU_DEVICES",
    "LIBOMPTARGET_CHECK",
    "LIBOMPTARGET_INFO",
    "LIBOMPTARGET_PROFILE",
    "OMP_DISPLAY_ENV",
    "KMP_SETTINGS",
    "KMP_VERSION",
];
/// The libraries that device code may use. The program's own libraries are not among them, as on a GPU.
const RUNTIME_LIBRARIES: [&str; 9] =
    ["libomp.", "libiomp5.", "libomptarget.so", "libm.", "libstdc++.", "libc++", "libgcc_s.", "libatomic.", "libflang"];

/// Host bytes that are sent after a request, or received before its reply.
pub enum Payload {
    None,
    Send(Range<usize>),
    Receive(Range<usize>),
}

struct Connection {
    control: UnixStream,
    idle_channels: Lock<Vec<UnixStream>>,
}

impl Connection {
    fn leak(control: UnixStream) -> *mut Self {
        Box::into_raw(Box::new(Self { control, idle_channels: Lock::default() }))
    }
}

pub struct Process {
    device: i32,
    /// Replaced in a forked child, which gets a forked kernel process of its own. Null if that failed.
    connection: AtomicPtr<Connection>,
    connection_for_child: Lock<Option<UnixStream>>,
    has_ended: AtomicBool,
}

static PROCESSES: Lock<Vec<&'static Process>> = Lock::new(Vec::new());
/// Held across `fork`, and while `PROCESSES` grows.
static FORKING: RawLock = RawLock::new();

static PROCESSORS: OnceLock<Vec<usize>> = OnceLock::new();

/// Notes which processors the program may use. Call it early: with `OMP_PROC_BIND`, libomp soon binds each thread to
/// one.
pub fn remember_processors() {
    if let Ok(set) = rustix::thread::sched_getaffinity(None) {
        PROCESSORS.get_or_init(|| (0..rustix::thread::CpuSet::MAX_CPU).filter(|&index| set.is_set(index)).collect());
    }
}

impl Process {
    pub fn start(identity: Identity, arena: Range<usize>) -> Result<&'static Self> {
        let path = executable();
        let control = spawn(&path).map_err(|e| Error::new(format_args!("cannot start {}: {e}", path.display())))?;
        let connection = AtomicPtr::new(Connection::leak(control));
        let process: &'static Self = Box::leak(Box::new(Self {
            device: identity.number,
            connection,
            connection_for_child: Lock::default(),
            has_ended: false.into(),
        }));
        let setup = Setup {
            number: identity.number,
            count: identity.count,
            arena,
            libraries: runtime_libraries(),
            processors: PROCESSORS.get().cloned().unwrap_or_default(),
        };
        process.call(&Request::Start(setup))?;

        static HOOKS: Once = Once::new();
        // SAFETY: the hooks stay loaded, as the runtime never closes a plugin.
        HOOKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) });
        FORKING.lock();
        PROCESSES.lock().push(process);
        // SAFETY: it was locked above.
        unsafe { FORKING.unlock() };
        Ok(process)
    }

    fn connection(&self) -> Option<&Connection> {
        // SAFETY: the pointer is null or comes from `Connection::leak`, and is never freed.
        unsafe { self.connection.load(Ordering::Acquire).as_ref() }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    pub fn call(&self, request: &Request) -> Result<Vec<usize>> {
        // SAFETY: `Payload::None` writes no memory.
        unsafe { self.call_with(request, Payload::None) }
    }

    /// # Safety
    /// The range of a `Payload::Receive` may be overwritten.
    pub unsafe fn call_with(&self, request: &Request, payload: Payload) -> Result<Vec<usize>> {
        let exchange = || -> io::Result<(Reply, bool)> {
            let connection = self.connection().ok_or(io::ErrorKind::NotConnected)?;
            let idle = connection.idle_channels.lock().pop();
            let channel = idle.map_or_else(|| protocol::send_socket(&connection.control, Purpose::Channel), Ok)?;
            protocol::send(&channel, request)?;
            let is_complete = match &payload {
                Payload::None => true,
                Payload::Send(range) => protocol::send_memory(&channel, range.start, range.len())?,
                // SAFETY: the range may be overwritten by this function's contract.
                Payload::Receive(range) => unsafe { protocol::receive_memory(&channel, range.start, range.len())? },
            };
            let reply = protocol::receive(&channel)?;
            connection.idle_channels.lock().push(channel);
            Ok((reply, is_complete))
        };
        let (Reply { values, violations }, is_complete) = exchange().map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                self.has_ended.store(true, Ordering::Relaxed);
                Error::new("the kernel process has ended: a kernel called exit, overflowed its stack or was killed")
            }
            _ => Error::new(format_args!("cannot reach the kernel process: {error}")),
        })?;
        match request {
            Request::Free { .. } | Request::Finish => violations::keep_late(self.device, violations),
            _ => violations::keep(violations),
        }
        match (values, payload) {
            (Err(Failure { reason, fault_address }), _) => Err(Error::fault(reason, fault_address)),
            (_, Payload::Send(host) | Payload::Receive(host)) if !is_complete => {
                let (size, start) = (host.len(), host.start);
                let reason =
                    format!("invalid host pointer: the {size} bytes at {start:#x} are not all in the program's memory");
                Err(Error::fault(reason, start))
            }
            (Ok(values), _) => Ok(values),
        }
    }
}

/// Runs the destructors of the strict devices' images, and checks the canaries of the remaining blocks.
pub fn finish() {
    let processes = PROCESSES.lock().clone();
    protocol::flush_output();
    // One that has ended has been reported already.
    processes.iter().for_each(|process| _ = process.call(&Request::Finish));
}

/// Beside the library that holds this code.
fn executable() -> PathBuf {
    objects::locate(executable as *const () as usize).unwrap_or_default().0.with_file_name(EXECUTABLE)
}

/// Gives the control socket.
fn spawn(path: &Path) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(path);
    command.stdin(OwnedFd::from(theirs)).env("OMP_TOOL", "disabled");
    for name in UNSET {
        command.env_remove(name);
    }
    // It forks and exits at once, so the program's `wait` never meets it. The program may reap it first.
    let _ = command.spawn()?.wait();
    Ok(ours)
}

/// The files that the program has loaded for `RUNTIME_LIBRARIES`.
pub fn runtime_libraries() -> Vec<CString> {
    let is_runtime_library = |path: &CString| {
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        RUNTIME_LIBRARIES.iter().any(|start| name.starts_with(start.as_bytes()))
    };
    objects::names().into_iter().filter(is_runtime_library).collect()
}

/// The copy of the device must be made before the parent can change it.
extern "C" fn before_fork() {
    FORKING.lock();
    for process in PROCESSES.lock().iter() {
        let control =
            process.connection().and_then(|connection| protocol::send_socket(&connection.control, Purpose::Fork).ok());
        *process.connection_for_child.lock() = control.filter(|mut control| control.read_exact(&mut [0]).is_ok());
    }
}

extern "C" fn in_parent() {
    PROCESSES.lock().iter().for_each(|process| *process.connection_for_child.lock() = None);
    // SAFETY: `before_fork` locked it.
    unsafe { FORKING.unlock() };
}

extern "C" fn in_child() {
    for process in PROCESSES.lock().iter() {
        if let Some(inherited) = process.connection() {
            // SAFETY: the parent's connection is never used or dropped here. Left open, it would keep its process
            // alive.
            unsafe { libc::close(inherited.control.as_raw_fd()) };
        }
        process.connection.store(
            process.connection_for_child.lock().take().map_or(ptr::null_mut(), Connection::leak),
            Ordering::Release,
        );
    }
    // SAFETY: `before_fork` locked it.
    unsafe { FORKING.unlock() };
}
