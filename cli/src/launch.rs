//! Starts a program on this runtime, and stands in for it until it ends.

use anyhow::{Context, Result, ensure};
use std::{
    env,
    ffi::{OsStr, OsString, c_int, c_void},
    fmt, fs, io, mem,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Command, ExitCode, ExitStatus},
    ptr,
    sync::atomic::{AtomicI32, Ordering},
};

/// The status for a failure of the command itself, as `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;

#[derive(clap::Args, Clone, Copy)]
pub struct Placement {
    /// Give each rank under mpirun or Slurm one device, by its rank on the node
    #[arg(long)]
    bind: bool,
}

#[derive(clap::Args)]
pub struct Program {
    #[command(flatten)]
    pub placement: Placement,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    pub words: Vec<OsString>,
}

/// The folder of the runtime and its plugins, in an installation or in the build folder.
pub fn library_folder() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot tell where this command is")?;
    let prefix = command.ancestors().nth(2).context("this command is in no bin folder")?;
    let folders = ["lib/omptarget", "lib64/omptarget", "lib"].map(|folder| prefix.join(folder));
    let found = folders.into_iter().find(|folder| folder.join("libomptarget.so").exists());
    found.with_context(|| format!("there is no libomptarget.so in {0}/lib/omptarget or {0}/lib", prefix.display()))
}

/// What a list of the loader's holds already, as one entry.
fn inherited(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(Into::into)
}

fn joined(entries: impl Iterator<Item = PathBuf>) -> OsString {
    entries.map(OsString::from).collect::<Vec<_>>().join(OsStr::new(":"))
}

impl Program {
    /// An RPATH wins over `LD_LIBRARY_PATH`, but the loader looks for no name that a loaded library has as its soname.
    /// So the runtime is preloaded, with an empty library for each soname that is not its own.
    pub fn command(&self) -> Result<Command> {
        let folder = library_folder()?;
        let text = folder.to_string_lossy();
        ensure!(!text.contains([':', ';']), "the loader cannot use {text}, which has a colon or a semicolon in it");
        let preloads = folder.join("preload");
        let listing = fs::read_dir(&preloads).with_context(|| format!("cannot read {}", preloads.display()))?;
        let mut libraries = listing.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        libraries.sort();
        let mut folders = vec![folder.clone()];
        // A space would split an entry of LD_PRELOAD.
        if text.contains(' ') {
            libraries = libraries.iter().filter_map(|path| path.file_name().map(Into::into)).collect();
            folders.push(preloads);
        }
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command.env("LD_LIBRARY_PATH", joined(folders.into_iter().chain(inherited("LD_LIBRARY_PATH"))));
        // A sanitizer's library that is preloaded already must stay first.
        command.env("LD_PRELOAD", joined(inherited("LD_PRELOAD").into_iter().chain(libraries)));
        if self.placement.bind {
            command.env("LIBOMPTARGET_BIND", "1");
        }
        Ok(command)
    }
}

#[derive(Debug)]
pub struct NotStarted {
    program: OsString,
    cause: io::Error,
}

impl NotStarted {
    pub fn new(cause: io::Error, command: &Command) -> Self {
        Self { program: command.get_program().into(), cause }
    }

    /// As a shell's.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", self.program.display(), self.cause)
    }
}

impl std::error::Error for NotStarted {}

const FORWARDED: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came before the child's pid was known.
static EARLY_SIGNAL: AtomicI32 = AtomicI32::new(0);

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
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

/// Runs the command to its end, and passes on to it the signals that this process gets meanwhile.
pub fn wait_for(mut command: Command) -> Result<ExitStatus> {
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that its flag names.
    let before = FORWARDED.map(|signal| unsafe {
        let (mut action, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (forward as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        libc::sigaction(signal, ptr::null(), &mut before);
        // What `nohup` has had ignored stays so for the child.
        if before.sa_sigaction != libc::SIG_IGN {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        (signal, before)
    });
    // SAFETY: `prctl` may be called between fork and exec. It passes on the one signal that cannot be caught.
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
    Ok(status?)
}

/// Ends as the program did, by its signal if it had one.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(0) as u8) };
    // SAFETY: these have no precondition. A core file of this process would replace the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
