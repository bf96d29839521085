//! What the runtime prints, with the prefixes that scripts match.

use crate::rank;
use std::{fmt::Display, fs::File, io::Write, mem::ManuallyDrop, os::fd::FromRawFd};

/// Prints `omptarget KIND: TEXT`, with `[rank N]` before the text in a parallel job.
pub fn print(kind: impl Display, text: impl Display) {
    let rank = rank::find().map(|rank| format!("[rank {}] ", rank.in_job)).unwrap_or_default();
    write(&format!("omptarget {kind}: {rank}{text}\n"));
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

/// A launch, in LLVM's words.
pub fn launch(device: i32, kernel: &str, teams: [u32; 3], threads: [u32; 3], mode: impl Display) {
    let [teams, threads] = [teams, threads].map(|[x, y, z]| format!("[{x},{y},{z}]"));
    device_info(
        device,
        format_args!("Launching kernel {kernel} with {teams} blocks and {threads} threads in {mode} mode"),
    );
}
