//! The process that holds a strict device's memory and runs its kernels. Standard input is its control socket.

mod block;
mod context;
mod images;
mod instruction;
mod memory;
mod server;
mod traps;
mod variables;

use std::{
    os::{fd::FromRawFd, unix::net::UnixStream},
    process::ExitCode,
};

/// The program decides what these mean. This process ends when the program has.
const IGNORED: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGCHLD];

fn main() -> ExitCode {
    // SAFETY: nothing else uses standard input.
    let control = unsafe { UnixStream::from_raw_fd(libc::STDIN_FILENO) };
    if control.local_addr().is_err() {
        eprintln!("This program is a part of `omptarget check`, which starts it.");
        return ExitCode::FAILURE;
    }
    // SAFETY: there is one thread, and it owns no descriptor beyond the standard three.
    unsafe {
        // The program's pipes and files must close when it closes them.
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        IGNORED.iter().for_each(|&signal| _ = libc::signal(signal, libc::SIG_IGN));
        if libc::fork() == 0 {
            server::serve(control);
        }
        // Kernels may still be running, so no destructor does.
        libc::_exit(0)
    }
}
