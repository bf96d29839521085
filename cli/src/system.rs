//! `omptarget system`: puts the runtime ahead of LLVM's in the loader's cache, or takes it out.

use crate::{launch, output::Output};
use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

/// ldconfig reads the files in the order of their names, and the first folder that has a soname wins.
const SETTING: &str = "/etc/ld.so.conf.d/00-omptarget.conf";
const LDCONFIG: &str = "/sbin/ldconfig";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Action {
    /// Use this installation. It needs root
    On,
    /// Go back to LLVM's runtime. It needs root
    Off,
    /// Say which is in use. The exit status is 0 for this installation, and 1 otherwise
    Status,
}

/// The folder that the setting names.
fn chosen() -> Result<Option<PathBuf>> {
    match fs::read_to_string(SETTING) {
        Ok(text) => Ok(Some(text.trim_end().into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).context(format!("cannot read {SETTING}")),
    }
}

fn write_setting(folder: Option<&Path>) -> io::Result<()> {
    let Some(folder) = folder else { return fs::remove_file(SETTING) };
    fs::write(SETTING, format!("{}\n", folder.display()))?;
    fs::set_permissions(SETTING, Permissions::from_mode(0o644))
}

fn rebuild_cache() -> Result<()> {
    let status = Command::new(LDCONFIG).status().context(format!("cannot run {LDCONFIG}"))?;
    ensure!(status.success(), "{LDCONFIG} has failed ({status})");
    Ok(())
}

/// The setting and the cache change together, or neither does.
fn switch(from: Option<&Path>, to: Option<&Path>) -> Result<()> {
    write_setting(to).context(format!("cannot change {SETTING}, which takes root"))?;
    rebuild_cache().inspect_err(|_| _ = write_setting(from))
}

fn describe(chosen: Option<&Path>, own: &Path) -> String {
    match chosen {
        None => "off: the loader does not look for this runtime".into(),
        Some(folder) if folder != own => format!("on for another installation: {}", folder.display()),
        Some(folder) => format!(
            "on: programs load the runtime from {}, unless their RPATH, RUNPATH or LD_LIBRARY_PATH has another",
            folder.display()
        ),
    }
}

pub fn main(action: Action) -> Result<ExitStatus> {
    let (own, before) = (launch::library_folder()?.join("system"), chosen()?);
    match action {
        Action::On => {
            let is_plain = own.to_str().is_some_and(|text| !text.contains(['#', '=', '\n']));
            ensure!(is_plain, "ldconfig needs a UTF-8 path with no '#', '=' or newline, unlike {}", own.display());
            ensure!(own.is_dir(), "there is no folder {}", own.display());
            switch(before.as_deref(), Some(&own))?;
        }
        Action::Off if before.is_some() => switch(before.as_deref(), None)?,
        Action::Off | Action::Status => {}
    }
    let after = chosen()?;
    writeln!(Output::stdout(), "{}", describe(after.as_deref(), &own))?;
    let has_failed = matches!(action, Action::Status) && after != Some(own);
    Ok(ExitStatus::from_raw(i32::from(has_failed) << 8))
}
