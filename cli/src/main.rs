//! The `omptarget` command.

mod check;
mod devices;
mod inspect;
mod launch;
mod profile;
mod text;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use std::{
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus},
};

/// Run, check and profile OpenMP offload programs, with no rebuild
#[derive(Parser)]
#[command(name = "omptarget", version)]
enum Subcommand {
    /// Run a program on this runtime, whichever one it was linked with
    Run(launch::Program),
    /// List the devices, and say why a plugin offers none
    Devices(text::Format),
    /// List a binary's images and kernels, and say which devices here can run it
    Inspect {
        /// An executable or a shared library
        binary: PathBuf,
        #[command(flatten)]
        format: text::Format,
    },
    /// Find what is wrong with a program's maps and its use of device memory
    Check(check::Arguments),
    /// Show where a program's offload time goes, and what could be saved
    Profile(profile::Arguments),
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

fn carry_out(subcommand: Subcommand) -> Result<ExitStatus> {
    match subcommand {
        Subcommand::Run(program) => {
            let mut command = program.command()?;
            Err(launch::NotStarted::new(command.exec(), &command).into())
        }
        Subcommand::Devices(format) => devices::main(format).map(|()| ExitStatus::default()),
        Subcommand::Inspect { binary, format } => inspect::main(&binary, format).map(|()| ExitStatus::default()),
        Subcommand::Check(arguments) => check::main(&arguments),
        Subcommand::Profile(arguments) => profile::main(&arguments),
        Subcommand::Completions { shell } => {
            clap_complete::generate(shell, &mut Subcommand::command(), "omptarget", &mut io::stdout());
            Ok(ExitStatus::default())
        }
    }
}

fn main() -> ExitCode {
    // SAFETY: the default action needs no handler. A report piped to `head` then ends quietly.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    match carry_out(Subcommand::parse()) {
        Ok(status) => launch::pass_on(status),
        Err(error) => {
            omptarget_support::message::print("error", format_args!("{error:#}"));
            ExitCode::from(error.downcast_ref().map_or(launch::OWN_FAILURE, launch::NotStarted::status))
        }
    }
}
