//! Runs a program as a child. Signals to this process are forwarded to it, and its exit status becomes ours.

use anyhow::Result;
use std::{
    ffi::{OsString, c_int, c_void},
    fmt, io, mem,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Command, ExitCode, ExitStatus},
    ptr,
    sync::atomic::{AtomicI32, Ordering},
};

#[derive(Debug)]
pub struct NotStarted {
    program: OsString,
    cause: io::Error,
}

impl NotStarted {
    fn new(cause: io::Error, command: &Command) -> Self {
        Self { program: command.get_program().into(), cause }
    }

    /// The likely mistake behind a program that is not found.
    fn hint(&self) -> Option<&'static str> {
        let name = self.program.to_str().filter(|_| self.cause.kind() == io::ErrorKind::NotFound)?;
        match (Path::new(name).is_file(), name.contains('/')) {
            (true, false) => Some("put ./ before a program in this folder"),
            (true, true) => Some("the file is there, so what is missing is its interpreter or loader"),
            _ if name.contains('=') => Some("set variables before omptarget"),
            _ if name.contains(' ') => Some("give the program and each argument as separate words"),
            _ => None,
        }
    }

    /// The status that a shell gives in this case.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", self.program.display(), self.cause)?;
        self.hint().map_or(Ok(()), |hint| write!(f, "; {hint}"))
    }
}

impl std::error::Error for NotStarted {}

const FORWARDED: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came before the child's pid was known.
static EARLY_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// The last signal that has asked the program to end.
static INTERRUPTION: AtomicI32 = AtomicI32::new(0);

/// A program may catch that signal, and exit with 0.
pub fn interruption() -> Option<c_int> {
    Some(INTERRUPTION.load(Ordering::SeqCst)).filter(|&signal| signal != 0)
}

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    if matches!(signal, libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM) {
        INTERRUPTION.store(signal, Ordering::SeqCst);
    }
    // SAFETY: the kernel gives `info`, and `kill` may be called in a handler.
    unsafe {
        match CHILD.load(Ordering::SeqCst) {
            0 => EARLY_SIGNAL.store(signal, Ordering::SeqCst),
            // A terminal has signalled the child too.
            _ if (*info).si_code == libc::SI_KERNEL => {}
            child => _ = libc::kill(child, signal),
        }
    }
}

/// Replaces this process with the program, so it returns only on failure.
pub fn replace_with(mut command: Command) -> Result<ExitStatus> {
    Err(NotStarted::new(command.exec(), &command).into())
}

/// Runs the command to its end, and passes on to it the signals that this process gets meanwhile. Gives its pid too.
pub fn wait_for(mut command: Command) -> Result<(u32, ExitStatus)> {
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that its flag names.
    let before = FORWARDED.map(|signal| unsafe {
        let (mut action, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (forward as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        libc::sigaction(signal, ptr::null(), &mut before);
        // A signal that is ignored, as under `nohup`, stays ignored for the child.
        if before.sa_sigaction != libc::SIG_IGN {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        (signal, before)
    });
    // SAFETY: `prctl` may be called between fork and exec. It kills the child if this process gets SIGKILL.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    let mut child = command.spawn().map_err(|cause| NotStarted::new(cause, &command))?;
    CHILD.store(child.id() as i32, Ordering::SeqCst);
    // SAFETY: the child has not been waited for, so the pid is still its own. Signal 0 does nothing.
    unsafe { libc::kill(child.id() as i32, EARLY_SIGNAL.load(Ordering::SeqCst)) };
    let status = child.wait();
    for (signal, action) in before {
        // SAFETY: it is the action that the signal had.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    Ok((child.id(), status?))
}

/// Ends as the program did, by its signal if it had one.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(0) as u8) };
    // SAFETY: these have no precondition. A core file of this process would replace the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
