//! What the runtime prints, with the prefixes that scripts match.

use crate::rank;
use std::{
    fmt::Display,
    fs::File,
    io::{IoSlice, Write},
    mem::ManuallyDrop,
    os::fd::FromRawFd,
};

/// Prints `omptarget KIND: TEXT`, with `[rank N]` before the text in a parallel job.
pub fn print(kind: impl Display, text: impl Display) {
    write(&format!(
        "{}{text}
",
        prefix(kind)
    ));
}

/// What `print` puts before the text.
pub fn prefix(kind: impl Display) -> String {
    format!("omptarget {kind}: {}", rank_mark())
}

fn rank_mark() -> String {
    rank::find().map(|rank| format!("[rank {}] ", rank.in_job)).unwrap_or_default()
}

/// Prints two texts as one line. It is async-signal-safe.
pub fn write_line(start: &[u8], rest: &[u8]) {
    let parts = [
        start, rest, b"
",
    ]
    .map(IoSlice::new);
    // SAFETY: an `IoSlice` has the layout of an `iovec`, and each borrows its bytes for the call.
    unsafe { libc::writev(libc::STDERR_FILENO, parts.as_ptr().cast(), parts.len() as i32) };
}

/// Writes out what C's standard output has buffered, unless another thread is using it. It neither waits nor allocates,
/// so a signal handler may call it if it has not interrupted a stdio function.
pub fn try_flush_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> i32;
        fn funlockfile(stream: *mut libc::FILE);
    }
    // SAFETY: the C library never frees this stream, and the lock that is released is the one just taken.
    unsafe {
        if ftrylockfile(stdout) == 0 {
            libc::fflush(stdout);
            funlockfile(stdout);
        }
    }
}

pub fn warning(text: impl Display) {
    print("warning", text);
}

pub fn device_info(device_number: impl Display, text: impl Display) {
    print(format_args!("device {device_number} info"), text);
}

/// Prints through C's standard output, which keeps the text in order with the program's own.
pub fn output(text: &str) {
    // SAFETY: the precision bounds the read.
    unsafe { libc::printf(c"%.*s".as_ptr(), text.len() as i32, text.as_ptr()) };
}

/// One line of `__tgt_print_device_info`.
pub fn device_fact(label: &str, value: &str) {
    output(&format!("    {label:<32}{value}\n"));
}

/// One write, so that threads do not mix their lines, and no lock, which a forked child could find taken.
fn write(lines: &str) {
    // SAFETY: the descriptor is only borrowed: the file is never dropped.
    let mut standard_error = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    // There is nowhere to report a closed standard error.
    let _ = standard_error.write_all(lines.as_bytes());
}

/// Logs a launch, with LLVM's wording.
pub fn launch(device: i32, kernel: &str, teams: [u32; 3], threads: [u32; 3], mode: impl Display) {
    let [teams, threads] = [teams, threads].map(|[x, y, z]| format!("[{x},{y},{z}]"));
    let text = format!("Launching kernel {kernel} with {teams} blocks and {threads} threads in {mode} mode");
    write(&format!("\"PluginInterface\" device {device} info: {}{text}\n", rank_mark()));
}
