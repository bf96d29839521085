//! The `omptarget` command. The comments on its arguments are also its help, its man pages and its completions.

mod check;
mod child;
mod devices;
mod inspect;
mod launch;
mod output;
mod profile;
mod system;
mod text;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, ValueHint};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{ExitCode, ExitStatus},
};

/// The status for a failure of the command itself, as in `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

const EXIT_STATUS: &str = "The exit status is the program's. The command's own statuses are 2 for bad usage, 125 for any \
    other failure, 126 if the program cannot be run and 127 if it is not found.";

/// Run, check and profile OpenMP offload programs, with no rebuild
///
/// omptarget-rs replaces libomptarget.so, LLVM's OpenMP offload runtime, for programs built by Clang and Flang. This
/// command runs a program on it. The whole manual, with the environment variables, is installed in
/// share/doc/omptarget-rs.
#[derive(Parser)]
#[command(name = "omptarget", version, after_long_help = EXIT_STATUS)]
enum Subcommand {
    /// Run a program on this runtime, whichever one it was linked with
    ///
    /// The runtime is preloaded, so no RPATH or library path brings in LLVM's. Child processes inherit the choice, so
    /// PROGRAM may be a script, an interpreter or mpirun.
    Run(launch::Run),
    /// List the devices, and say why a plugin offers none
    ///
    /// To give a program one of them, set OMP_AVAILABLE_DEVICES to uid(UID).
    Devices(output::Format),
    /// List a binary's images and kernels, and say which devices here can run it
    ///
    /// None of the binary's code is run, and the libraries that it needs are not read.
    Inspect {
        /// An executable or a shared library
        binary: PathBuf,
        #[command(flatten)]
        format: output::Format,
    },
    /// Find what is wrong with a program's maps and its use of device memory
    ///
    /// CPU kernels run in a process that sees only device memory, so a missing map fails as it would on a GPU. Build
    /// with -g to get variables and source lines.
    Check(check::Arguments),
    /// Show where a program's offload time goes, and what could be saved
    ///
    /// It runs a program, or merges the profiles that processes have left. Build with -g to get variables and source
    /// lines.
    Profile(profile::Arguments),
    /// Make this the runtime of every program on the system, or undo that
    ///
    /// It puts the runtime ahead of LLVM's in the loader's cache, through /etc/ld.so.conf.d/00-omptarget.conf. A program
    /// still loads LLVM's if its RPATH, its RUNPATH or LD_LIBRARY_PATH leads there. Clang 14 to 16 give programs such a
    /// RUNPATH by default: start those with 'omptarget run'.
    System {
        /// What to do
        #[arg(ignore_case = true, default_value = "status")]
        action: system::Action,
    },
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell that will read it
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write this command's man pages
    ManPages {
        /// Where they go
        #[arg(value_hint = ValueHint::DirPath)]
        folder: PathBuf,
    },
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Subcommand::command(), "omptarget", &mut script);
    Ok(output::Output::stdout().write_all(&script)?)
}

fn write_man_pages(folder: &Path) -> Result<()> {
    let written = fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Subcommand::command(), folder));
    written.with_context(|| format!("cannot write man pages in {}", folder.display()))
}

fn run(subcommand: Subcommand) -> Result<ExitStatus> {
    match subcommand {
        Subcommand::Run(arguments) => return child::replace_with(arguments.command()?),
        Subcommand::Check(arguments) => return check::main(&arguments),
        Subcommand::Profile(arguments) => return profile::main(&arguments),
        Subcommand::System { action } => return system::main(action),
        Subcommand::Devices(format) => devices::main(format)?,
        Subcommand::Inspect { binary, format } => inspect::main(&binary, format)?,
        Subcommand::ManPages { folder } => write_man_pages(&folder)?,
        Subcommand::Completions { shell } => print_completions(shell)?,
    }
    Ok(ExitStatus::default())
}

fn main() -> ExitCode {
    // SAFETY: the default action needs no handler. A report piped to `head` then ends quietly.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    match run(Subcommand::parse()) {
        Ok(status) => child::exit_like(status),
        Err(error) => {
            omptarget_support::message::print("error", text::printable(&format!("{error:#}")));
            ExitCode::from(error.downcast_ref().map_or(OWN_FAILURE, child::NotStarted::status))
        }
    }
}
