//! The process that holds a strict device's memory and runs its kernels. Standard input is the memory that it shares
//! with the program.

mod block;
mod context;
mod images;
mod launches;
mod memory;
mod server;
mod trace;
mod traps;

use omptarget_strict::channel::{self, Shared};
use std::{fs::File, os::fd::AsRawFd, process::ExitCode};

/// The program decides what these mean. This process ends when the program has.
const IGNORED: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGCHLD];

fn main() -> ExitCode {
    // SAFETY: there is one thread, and it owns no descriptor beyond the standard three.
    unsafe {
        // The program's pipes and files must close when it closes them.
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        IGNORED.iter().for_each(|&signal| _ = libc::signal(signal, libc::SIG_IGN));
    }
    // Opened afresh, the file does not share the program's lock.
    let Some(file) = channel::open("/proc/self/fd/0").ok().filter(Shared::is_in) else {
        eprintln!("This program is a part of `omptarget check`, which starts it.");
        return ExitCode::FAILURE;
    };
    // SAFETY: both descriptors are open, and nothing owns standard input.
    let replace_input = |null: File| unsafe { libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO) };
    match File::open("/dev/null").map(replace_input).and_then(|_| server::fork_server(file)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}
