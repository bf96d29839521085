//! The program's end of a kernel process.

use crate::{
    blocks::Blocks,
    channel::{self, MAX_CHANNELS, Shared},
    host_memory,
    protocol::{self, Failure, Posted, Reply, Request, Setup},
    violations,
};
use omptarget_sdk::{
    Error, Identity, Result, Strided,
    support::{
        lock::{Backoff, Guard, Lock, RawLock},
        objects,
    },
};
use std::{
    ffi::CString,
    io,
    ops::Range,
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

/// Host bytes that are sent after a request, or received after its reply.
pub enum Payload {
    None,
    Send(Range<usize>),
    Receive(Range<usize>),
    /// Into the rows that begin at `to`.
    ReceiveRows(Strided),
}

struct Connection {
    shared: &'static Shared,
    is_busy: [AtomicBool; MAX_CHANNELS],
    own_id: i32,
}

impl Connection {
    fn leak(shared: &'static Shared) -> *mut Self {
        shared.hide_from_children();
        let own_id = std::process::id() as i32;
        Box::into_raw(Box::new(Self { shared, is_busy: [const { AtomicBool::new(false) }; _], own_id }))
    }

    /// The lowest that is idle, since the kernel process starts a channel's thread when the one before is first used.
    fn take_channel(&self) -> usize {
        let mut backoff = Backoff::default();
        loop {
            if let Some(index) = self.is_busy.iter().position(|is_busy| !is_busy.swap(true, Ordering::Acquire)) {
                return index;
            }
            backoff.pause();
        }
    }

    /// Also tells whether all of the payload's host bytes were there.
    ///
    /// # Safety
    /// What a payload receives into may be overwritten.
    unsafe fn exchange(&self, request: &Request, payload: &Payload) -> io::Result<(Reply, bool)> {
        let (index, is_alive, mut is_complete) = (self.take_channel(), || self.shared.has_server(), true);
        let channel = &self.shared.channels[index];
        // SAFETY: this thread has taken the channel.
        let (mut writer, mut reader) = unsafe { (channel.requests.writer(is_alive), channel.replies.reader(is_alive)) };
        writer.send(request)?;
        if let Payload::Send(host) = payload {
            writer.stream(host.len(), |offset, piece| {
                is_complete = is_complete && host_memory::read(self.own_id, host.start + offset, piece);
                if !is_complete {
                    piece.fill(0);
                }
            })?;
        }
        writer.flush();
        let reply: Reply = reader.receive()?;
        let rows = match *payload {
            Payload::Receive(ref host) => Some(Strided::contiguous(host.start, 0, host.len())),
            Payload::ReceiveRows(rows) => Some(rows),
            _ => None,
        };
        for row in rows.filter(|_| reply.values.is_ok()).into_iter().flat_map(Strided::each_row) {
            reader.stream(row.width, |offset, piece| {
                // SAFETY: the row may be overwritten by this function's contract.
                is_complete = is_complete && unsafe { host_memory::write(self.own_id, row.to + offset, piece) };
            })?;
        }
        self.is_busy[index].store(false, Ordering::Release);
        Ok((reply, is_complete))
    }
}

pub struct Process {
    pub device: i32,
    /// Replaced in a forked child, which gets a forked kernel process of its own. Null if that failed.
    connection: AtomicPtr<Connection>,
    /// During a fork: the child's connection, and the blocks as its kernel process has them.
    for_child: Lock<Option<(&'static Shared, Blocks)>>,
    has_ended: AtomicBool,
    /// Its holder may also post requests.
    pub blocks: Lock<Blocks>,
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

/// Gives a forked child copies of the devices. Call it when the checker starts: the core then makes its own
/// handler run first, which waits for the devices that are starting and the images that are loading.
pub fn watch_for_fork() {
    static HOOKS: Once = Once::new();
    // SAFETY: the hooks stay loaded, as the runtime never closes a plugin or a listener.
    HOOKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) });
}

impl Process {
    pub fn start(identity: Identity, arena: Range<usize>) -> Result<&'static Self> {
        let path = executable();
        let shared = spawn(&path).map_err(|e| Error::new(format_args!("cannot start {}: {e}", path.display())))?;
        let process: &'static Self = Box::leak(Box::new(Self {
            device: identity.number,
            connection: AtomicPtr::new(Connection::leak(shared)),
            for_child: Lock::default(),
            has_ended: false.into(),
            blocks: Lock::new(Blocks::new()),
        }));
        let setup = Setup {
            number: identity.number,
            count: identity.count,
            arena,
            libraries: runtime_libraries(),
            processors: PROCESSORS.get().cloned().unwrap_or_default(),
        };
        process.call(&Request::Start(setup))?;
        watch_for_fork();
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

    /// Leaves a request, and the host bytes that follow it, for the kernel process to find. Gives false, having left
    /// nothing, if there is no room or the bytes are not all there.
    pub fn post(&self, _: &mut Guard<'_, Blocks>, posted: Posted, host: Range<usize>) -> bool {
        let Some(connection) = self.connection().filter(|_| !self.has_ended()) else { return false };
        // SAFETY: the caller holds the lock that each writer of this pipe takes.
        let (mut writer, mut is_complete) = (unsafe { connection.shared.posted.writer(|| true) }, true);
        let bytes = Posted::MAX_BYTES + host.len();
        if writer.room(bytes) < bytes {
            return false;
        }
        let fill =
            |offset, piece: &mut [u8]| is_complete &= host_memory::read(connection.own_id, host.start + offset, piece);
        let is_posted = writer.send(&posted).and_then(|()| writer.stream(host.len(), fill)).is_ok() && is_complete;
        if is_posted {
            writer.flush();
        }
        is_posted
    }

    pub fn call(&self, request: &Request) -> Result<Vec<usize>> {
        // SAFETY: `Payload::None` writes no memory.
        unsafe { self.call_with(request, Payload::None) }
    }

    /// # Safety
    /// What a payload receives into may be overwritten.
    pub unsafe fn call_with(&self, request: &Request, payload: Payload) -> Result<Vec<usize>> {
        let connection = self.connection().ok_or_else(|| Error::new("the kernel process could not be forked"))?;
        let exchanged = match self.has_ended() {
            true => Err(io::ErrorKind::BrokenPipe.into()),
            // SAFETY: the payload is passed on under the same contract.
            false => unsafe { connection.exchange(request, &payload) },
        };
        let (Reply { values, violations, late_violations, limits }, is_complete) = exchanged.map_err(|error| {
            if error.kind() != io::ErrorKind::BrokenPipe {
                return Error::new(format_args!("cannot reach the kernel process: {error}"));
            }
            self.has_ended.store(true, Ordering::Relaxed);
            Error::new("the kernel process has ended: a kernel called exit, overflowed its stack or was killed")
        })?;
        violations::keep(violations);
        violations::keep_late(self.device, late_violations);
        violations::note_limits(limits);
        let invalid = |start: usize, size: usize| {
            let reason =
                format!("invalid host pointer: the {size} bytes at {start:#x} are not all in the program's memory");
            Error::fault(reason, start)
        };
        match (values, payload) {
            (Err(Failure { reason, fault_address }), _) => Err(Error::fault(reason, fault_address)),
            (_, Payload::Send(host) | Payload::Receive(host)) if !is_complete => Err(invalid(host.start, host.len())),
            (_, Payload::ReceiveRows(Strided { to, width, rows, to_pitch, .. })) if !is_complete => {
                Err(invalid(to, (rows - 1) * to_pitch + width))
            }
            (Ok(values), _) => Ok(values),
        }
    }
}

pub fn all() -> Vec<&'static Process> {
    PROCESSES.lock().clone()
}

/// The process of the device that has this number.
pub fn of_device(device: i32) -> Option<&'static Process> {
    PROCESSES.lock().iter().copied().find(|process| process.device == device)
}

/// Runs the destructors of the strict devices' images, and checks the canaries of the remaining blocks.
pub fn finish() {
    protocol::flush_output();
    // One that has ended has been reported already.
    all().iter().for_each(|process| _ = process.call(&Request::Finish));
}

/// Beside the library that holds this code.
fn executable() -> PathBuf {
    objects::locate(executable as *const () as usize).unwrap_or_default().0.with_file_name(EXECUTABLE)
}

fn spawn(path: &Path) -> io::Result<&'static Shared> {
    let (shared, file) = Shared::create()?;
    let mut command = Command::new(path);
    command.stdin(file).env("OMP_TOOL", "disabled");
    for name in UNSET {
        command.env_remove(name);
    }
    // It forks and exits at once, so the program's `wait` never meets it. The program may reap it first.
    let _ = command.spawn()?.wait();
    Ok(shared)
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
        let blocks = process.blocks.lock();
        *process.for_child.lock() = Shared::create().ok().map(|(shared, file)| {
            // If this fails, the child finds that its kernel process has ended.
            let _ = process.call(&Request::Fork { path: channel::path_of(&file) });
            (shared, blocks.clone())
        });
    }
}

extern "C" fn in_parent() {
    for (shared, _) in PROCESSES.lock().iter().filter_map(|process| process.for_child.lock().take()) {
        // SAFETY: only the child uses it.
        unsafe { shared.unmap() };
    }
    // SAFETY: `before_fork` locked it.
    unsafe { FORKING.unlock() };
}

extern "C" fn in_child() {
    // SAFETY: the child has one thread, and no holder of these locks was changing the list. The blocks may have been
    // left half changed, so they are replaced without being dropped. `before_fork` locked `FORKING`.
    unsafe {
        PROCESSES.force_unlock();
        for process in PROCESSES.lock().iter() {
            let (shared, blocks) = process.for_child.lock().take().unzip();
            process.connection.store(shared.map_or(ptr::null_mut(), Connection::leak), Ordering::Release);
            process.blocks.data_ptr().write(blocks.unwrap_or_else(Blocks::new));
            process.blocks.force_unlock();
        }
        FORKING.unlock();
    }
}
