//! Serves the program's requests, each channel on a thread of its own, so that kernels can run side by side.

use crate::{images, memory::MEMORY, traps};
use omptarget_sdk::support::lock::Lock;
use omptarget_strict::{
    Violation, ViolationKind,
    protocol::{self, Failure, Purpose, Reply, Request, Setup, flush_output},
};
use rustix::thread::{CpuSet, Pid, sched_setaffinity};
use std::{
    io::{self, Write},
    mem,
    ops::Range,
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

/// Kernels keep their private arrays on it.
const STACK_BYTES: usize = 256 << 20;

struct Channel {
    socket: UnixStream,
    /// The program waits on it while device code runs.
    is_running_code: AtomicBool,
}

static CHANNELS: Lock<Vec<&'static Channel>> = Lock::new(Vec::new());

/// Returns when the program has ended.
pub fn serve(mut control: UnixStream) {
    while let Some((purpose, socket)) = protocol::receive_socket(&control) {
        match purpose {
            Purpose::Channel => {
                let channel: &'static Channel = Box::leak(Box::new(Channel { socket, is_running_code: false.into() }));
                CHANNELS.lock().push(channel);
                if thread::Builder::new().stack_size(STACK_BYTES).spawn(|| channel.serve()).is_err() {
                    let _ = channel.socket.shutdown(std::net::Shutdown::Both);
                }
            }
            Purpose::Fork if fork() == 0 => {
                control = socket;
                let _ = control.write_all(&[0]);
            }
            Purpose::Fork => {}
        }
    }
}

/// Returns what `libc::fork` returns. The child has a copy of the device and no channels.
fn fork() -> libc::pid_t {
    let _loading = images::pause_loading();
    let (mut channels, _memory, _images) = (CHANNELS.lock(), MEMORY.lock(), images::lock());
    // SAFETY: this thread holds every lock that the child needs.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        for channel in channels.drain(..) {
            // SAFETY: the channel is leaked, and the child does not have the thread that used it.
            unsafe { libc::close(channel.socket.as_raw_fd()) };
        }
    }
    pid
}

/// The images' destructors run in a child that exits, since the program's other threads may still launch kernels here.
fn run_destructors() {
    flush_output();
    match fork() {
        0 => std::process::exit(0),
        // SAFETY: no status is asked for. With SIGCHLD ignored, the call fails once the child has ended.
        child @ 1.. => _ = unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) },
        _ => {}
    }
}

/// Sends the reason to each thread of the program that waits for a kernel, and ends the process.
pub fn die(reason: &str, last: Option<Violation>) -> ! {
    // It is never released, which stops other threads that fault and those that would reply.
    let channels = CHANNELS.lock();
    flush_output();
    let mut violations = MEMORY.try_lock().map(|mut memory| mem::take(&mut memory.violations)).unwrap_or_default();
    violations.extend(last);
    let fault_address = last.filter(|last| last.kind == ViolationKind::Fault).map_or(0, |fault| fault.address);
    let reply = Reply { values: Err(Failure { reason: reason.into(), fault_address }), violations };
    for channel in channels.iter().filter(|channel| channel.is_running_code.load(Ordering::Relaxed)) {
        let _ = protocol::send(&channel.socket, &reply);
    }
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(1) }
}

type Answer = Result<Vec<usize>, Failure>;

/// The answer to a request that gives no values.
fn done(outcome: Result<(), impl Into<Failure>>) -> Answer {
    outcome.map(|()| Vec::new()).map_err(Into::into)
}

impl Channel {
    fn serve(&self) -> io::Result<()> {
        traps::enlarge_signal_stack();
        loop {
            let mut violations = Vec::new();
            let values = self.answer(protocol::receive(&self.socket)?, &mut violations)?;
            protocol::send(&self.socket, &Reply { values, violations })?;
        }
    }

    fn answer(&self, request: Request, violations: &mut Vec<Violation>) -> io::Result<Answer> {
        let socket = &self.socket;
        Ok(match request {
            Request::Start(setup) => done(start(setup)),
            Request::Load { image, symbols, libraries } => {
                let mut bytes = vec![0_u8; image.len()];
                // SAFETY: the range is the vector's own.
                unsafe { protocol::receive_memory(socket, bytes.as_mut_ptr() as usize, bytes.len())? };
                self.run_code(|| images::load(bytes, image.start, symbols, &libraries)).map_err(Failure::from)
            }
            Request::Unload { module } => done(self.run_code(|| images::unload(module))),
            Request::Allocate { size, host } => {
                MEMORY.lock().allocate(size, host).map(|block| vec![block]).map_err(Failure::from)
            }
            Request::Share { path, address, size } => {
                done(MEMORY.lock().share(&path, address, size).map_err(|error| error.to_string()))
            }
            Request::Free { block } => done(MEMORY.lock().free(block).map(|overruns| *violations = overruns)),
            Request::Write { to, size } => {
                // SAFETY: the program asks for these bytes of the device to be overwritten.
                copy(to..to + size, true, |at| unsafe { protocol::receive_memory(socket, at, size) })?
            }
            Request::Read { from, size } => {
                copy(from..from + size, false, |at| protocol::send_memory(socket, at, size))?
            }
            Request::Launch(request) => {
                let launched = self.run_code(|| images::launch(request));
                violations.append(&mut MEMORY.lock().violations);
                done(launched)
            }
            Request::Finish => {
                run_destructors();
                *violations = MEMORY.lock().check_all_canaries();
                Ok(Vec::new())
            }
        })
    }

    fn run_code<T>(&self, code: impl FnOnce() -> T) -> T {
        self.is_running_code.store(true, Ordering::Relaxed);
        let result = code();
        flush_output();
        let _not_dying = CHANNELS.lock();
        self.is_running_code.store(false, Ordering::Relaxed);
        result
    }
}

fn start(setup: Setup) -> Result<(), String> {
    omptarget_strict::pages::reserve(&setup.arena)?;
    MEMORY.lock().arena = setup.arena.clone();
    let mut processors = CpuSet::new();
    setup.processors.iter().for_each(|&index| processors.set(index));
    // This thread, and the one that starts the others. The system refuses an empty set.
    for thread in [None, Pid::from_raw(std::process::id() as i32)] {
        let _ = sched_setaffinity(thread, &processors);
    }
    images::open_device(&setup)?;
    traps::install();
    Ok(())
}

/// `stream` moves the bytes at the address that it is given, and tells whether they were all there.
fn copy(bytes: Range<usize>, is_write: bool, stream: impl Fn(usize) -> io::Result<bool>) -> io::Result<Answer> {
    let is_pinned = MEMORY.lock().pin(&bytes, is_write);
    let is_complete = if is_pinned {
        let streamed = stream(bytes.start);
        MEMORY.lock().unpin(&bytes);
        streamed?
    } else {
        // The program still sends or expects the bytes. At address 0 they are discarded, or read as zeros.
        stream(0)?;
        false
    };
    let reason = || format!("the {} bytes at {:#x} are not all in this device's memory", bytes.len(), bytes.start);
    Ok(if is_complete { Ok(Vec::new()) } else { Err(Failure { reason: reason(), fault_address: bytes.start }) })
}
