//! Finds the runtime, and makes the command that runs a program on it.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    path::PathBuf,
    process::Command,
};

#[derive(clap::Args, Clone, Copy)]
pub struct Placement {
    /// Give each rank under mpirun or Slurm one device, by its rank on the node
    #[arg(long)]
    bind: bool,
}

#[derive(clap::Args, Clone)]
pub struct Program {
    #[command(flatten)]
    pub placement: Placement,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    pub words: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RunAhead {
    /// Wait wherever the host could see a construct's effects
    #[value(name = "1")]
    Safe,
    /// The program also synchronises before it gives a device address to another library
    All,
}

#[derive(clap::Args)]
pub struct Run {
    /// Return from a GPU's construct once it is queued. Host timers then see only the queueing
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "1", ignore_case = true)]
    run_ahead: Option<RunAhead>,
    #[command(flatten)]
    program: Program,
}

impl Run {
    pub fn command(&self) -> Result<Command> {
        let mut command = self.program.command()?;
        if let Some(mode) = self.run_ahead.and_then(|mode| mode.to_possible_value()) {
            command.env("LIBOMPTARGET_RUN_AHEAD", mode.get_name());
        }
        Ok(command)
    }
}

/// The folder of the runtime and its plugins, in an installation or in the build folder.
pub fn library_folder() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot tell where this command is")?;
    let prefix = command.ancestors().nth(2).context("this command is in no bin folder")?;
    let folders = ["lib/omptarget", "lib64/omptarget", "lib"].map(|folder| prefix.join(folder));
    let found = folders.into_iter().find(|folder| folder.join("libomptarget.so").exists());
    found.with_context(|| format!("there is no libomptarget.so in {0}/lib/omptarget or {0}/lib", prefix.display()))
}

/// The current value of a colon-separated list, as one entry.
fn inherited(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(Into::into)
}

fn joined(entries: impl Iterator<Item = PathBuf>) -> OsString {
    entries.map(OsString::from).collect::<Vec<_>>().join(OsStr::new(":"))
}

impl Program {
    /// An RPATH wins over `LD_LIBRARY_PATH`, but the loader does not search for a soname that is already loaded. So the
    /// runtime is preloaded, together with an empty library for each other release's soname.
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
        // AddressSanitizer's shared library refuses to start behind ours, though they define nothing that it
        // intercepts.
        let asan_options = [PathBuf::from("verify_asan_link_order=0")].into_iter().chain(inherited("ASAN_OPTIONS"));
        command.env("ASAN_OPTIONS", joined(asan_options));
        if self.placement.bind {
            command.env("LIBOMPTARGET_BIND", "1");
        }
        Ok(command)
    }
}
