//! Serves the program's requests, each channel on a thread of its own, so that kernels can run side by side.

use crate::{
    images, launches,
    memory::{self, MEMORY},
    trace, traps,
};
use omptarget_sdk::support::lock::Lock;
use omptarget_strict::{
    Limits, Violation, ViolationKind,
    channel::{self, Channel, MAX_CHANNELS, Reader, Shared},
    protocol::{Failure, Posted, Reply, Request, Setup, flush_output},
};
use rustix::{
    fs::{FlockOperation, flock},
    thread::{CpuSet, Pid, sched_setaffinity},
};
use std::{
    fs::File,
    io::{self, Read},
    mem,
    ops::Range,
    ptr, thread,
};

/// Kernels keep their private arrays on it.
const STACK_BYTES: usize = 256 << 20;

/// The channels on which the program waits while device code runs.
static RUNNING_CODE: Lock<Vec<&'static Channel>> = Lock::new(Vec::new());
/// Held while posted requests are carried out.
static CATCHING_UP: Lock<()> = Lock::new(());

/// Forks a process that has a copy of the device, and serves the program through the file until the program has ended.
/// Returns once that process can be reached.
pub fn fork_server(file: File) -> io::Result<()> {
    let (mut has_started, starting) = io::pipe()?;
    if fork() != 0 {
        drop(starting);
        return has_started.read_to_end(&mut Vec::new()).map(drop);
    }
    if let Ok(shared) = Shared::map(&file)
        && start_channel(shared, 0).is_ok()
    {
        shared.hide_from_children();
        shared.announce_server();
        drop((has_started, starting));
        let _ = rustix::io::retry_on_intr(|| flock(&file, FlockOperation::LockShared));
    }
    // SAFETY: it has no precondition. Kernels may still be running, so no destructor does.
    unsafe { libc::_exit(0) }
}

/// Returns what `libc::fork` returns. The child has a copy of the device and no channels.
fn fork() -> libc::pid_t {
    let _loading = images::pause_loading();
    let (_catching_up, mut running_code) = (CATCHING_UP.lock(), RUNNING_CODE.lock());
    let _locks = (launches::lock(), MEMORY.lock(), images::lock());
    // SAFETY: this thread holds every lock that the child needs.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        running_code.clear();
    }
    pid
}

/// The images' destructors run in a child that exits, since the program's other threads may still launch kernels here.
fn run_destructors() {
    flush_output();
    match fork() {
        0 => std::process::exit(0),
        // SAFETY: no status is asked for. With SIGCHLD ignored, the call fails once the child has ended.
        child @ 1.. => _ = unsafe { libc::waitpid(child, ptr::null_mut(), 0) },
        _ => {}
    }
}

/// Sends the reason to each thread of the program that waits for a kernel, and ends the process.
pub fn die(reason: &str, last: Option<Violation>) -> ! {
    // It is never released, which stops other threads that fault and those that would reply.
    let channels = RUNNING_CODE.lock();
    flush_output();
    let mut violations = trace::take_violations();
    violations.extend(last);
    let fault_address = last.filter(|last| last.kind == ViolationKind::Fault).map_or(0, |fault| fault.address);
    let values = Err(Failure { reason: reason.into(), fault_address });
    let reply = Reply { values, violations, late_violations: Vec::new(), limits: Limits::empty() };
    for channel in channels.iter() {
        // SAFETY: the channel's own thread writes only after it has left the list, for which it needs the lock.
        let mut writer = unsafe { channel.replies.writer(|| true) };
        let _ = writer.send(&reply);
        writer.flush();
    }
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(1) }
}

fn start_channel(shared: &'static Shared, index: usize) -> io::Result<()> {
    let serve = move || {
        if let Err(error) = serve(shared, index) {
            die(&format!("the kernel process cannot serve the program: {error}"), None);
        }
    };
    thread::Builder::new().stack_size(STACK_BYTES).spawn(serve).map(drop)
}

fn serve(shared: &'static Shared, index: usize) -> io::Result<()> {
    traps::enlarge_signal_stack();
    let (channel, mut next) = (&shared.channels[index], index + 1..MAX_CHANNELS.min(index + 2));
    // SAFETY: each channel has one thread.
    let mut reader = unsafe { channel.requests.reader(|| true) };
    loop {
        let request = reader.receive()?;
        catch_up(shared)?;
        let (from, width, rows, pitch) = match request {
            Request::Read { from, width, rows, pitch } => (from, width, rows, pitch),
            _ => Default::default(),
        };
        let (mut violations, mut limits) = (Vec::new(), Limits::empty());
        let values = answer(channel, &mut reader, request, &mut violations, &mut limits)?;
        // The new thread inherits the processors that the first request has set.
        next.try_for_each(|next| start_channel(shared, next))?;
        let (late_violations, limits) = {
            let mut memory = MEMORY.lock();
            (mem::take(&mut memory.late_violations), limits | memory.limits)
        };
        let rows = if values.is_ok() { rows } else { 0 };
        // SAFETY: each channel has one thread, and `die` no longer writes to this one.
        let mut writer = unsafe { channel.replies.writer(|| true) };
        writer.send(&Reply { values, violations, late_violations, limits })?;
        for start in (0..rows).map(|row| from + row * pitch) {
            // SAFETY: `answer` has found the rows in the device's memory, and the program frees nothing that it copies.
            writer.stream(width, |offset, piece| unsafe {
                ptr::copy_nonoverlapping((start + offset) as *const u8, piece.as_mut_ptr(), piece.len());
            })?;
        }
        writer.flush();
    }
}

/// Carries out the posted requests.
fn catch_up(shared: &Shared) -> io::Result<()> {
    let _catching_up = CATCHING_UP.lock();
    // SAFETY: each reader of this pipe holds that lock.
    let mut reader = unsafe { shared.posted.reader(|| true) };
    while !shared.posted.is_empty() {
        match reader.receive()? {
            Posted::Write { to, size } => _ = upload(&mut reader, to..to + size)?,
            Posted::Retire { block } => MEMORY.lock().retire(block),
            Posted::Reuse { block, size } => MEMORY.lock().reuse(block..block + size),
        }
    }
    Ok(())
}

type Answer = Result<Vec<usize>, Failure>;

/// The answer to a request that gives no values.
fn done(outcome: Result<(), impl ToString>) -> Answer {
    outcome.map(|()| Vec::new()).map_err(|error| error.to_string().into())
}

fn answer(
    channel: &'static Channel,
    reader: &mut Reader<'_, impl Fn() -> bool>,
    request: Request,
    violations: &mut Vec<Violation>,
    limits: &mut Limits,
) -> io::Result<Answer> {
    Ok(match request {
        Request::Start(setup) => done(start(setup)),
        Request::Fork { path } => done(channel::open(&path).and_then(fork_server)),
        Request::Load { image, symbols, libraries } => {
            let mut bytes = vec![0_u8; image.len()];
            reader.read(&mut bytes)?;
            run_code(channel, || images::load(bytes, image.start, symbols, &libraries)).map_err(Failure::from)
        }
        Request::Unload { module } => done(run_code(channel, || images::unload(module))),
        Request::Allocate { size, host } => {
            MEMORY.lock().allocate(size, host).map(|block| vec![block]).map_err(Failure::from)
        }
        Request::Share { path, address, size } => done(MEMORY.lock().share(&path, address, size)),
        Request::Expose { path, pages } => done(MEMORY.lock().expose(&path, pages)),
        Request::Free { block } => done(MEMORY.lock().free(block)),
        Request::CatchUp => Ok(Vec::new()),
        Request::Write { to, size } => upload(reader, to..to.saturating_add(size))?,
        Request::Read { from, width, rows, pitch } => {
            let span = rows.saturating_sub(1).saturating_mul(pitch).saturating_add(width);
            check(&(from..from.saturating_add(span)), false)
        }
        Request::Launch(request) => done(run_code(channel, || launches::launch(request, violations, limits))),
        Request::Finish => {
            run_destructors();
            MEMORY.lock().check_all_canaries();
            Ok(Vec::new())
        }
    })
}

fn run_code<T>(channel: &'static Channel, code: impl FnOnce() -> T) -> T {
    RUNNING_CODE.lock().push(channel);
    let result = code();
    flush_output();
    RUNNING_CODE.lock().retain(|&other| !ptr::eq(other, channel));
    result
}

fn start(setup: Setup) -> Result<(), String> {
    omptarget_strict::pages::reserve(&setup.arena)?;
    MEMORY.lock().arena = setup.arena.clone();
    let mut processors = CpuSet::new();
    setup.processors.iter().for_each(|&index| processors.set(index));
    // This thread, and the main one. The system refuses an empty set.
    for thread in [None, Pid::from_raw(std::process::id() as i32)] {
        let _ = sched_setaffinity(thread, &processors);
    }
    omptarget_cpu::set_observer(&trace::Tracer);
    images::open_device(&setup)?;
    traps::install();
    Ok(())
}

fn check(bytes: &Range<usize>, is_write: bool) -> Answer {
    if memory::begin_copy(bytes, is_write) {
        return Ok(Vec::new());
    }
    let reason = format!("the {} bytes at {:#x} are not all in this device's memory", bytes.len(), bytes.start);
    Err(Failure { reason, fault_address: bytes.start })
}

/// The program sends the bytes even if they have nowhere to go.
fn upload(reader: &mut Reader<'_, impl Fn() -> bool>, bytes: Range<usize>) -> io::Result<Answer> {
    let answer = check(&bytes, true);
    reader.stream(bytes.len(), |offset, piece| {
        if answer.is_ok() {
            // SAFETY: the bytes are in the device's memory, and the program asks for them to be overwritten.
            unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), (bytes.start + offset) as *mut u8, piece.len()) };
        }
    })?;
    Ok(answer)
}
