//! The core's environment variables, read once. A bad value is reported, and the default is used.

pub use omptarget_support::setting::or_warn;
use omptarget_support::{
    objects,
    setting::{self, Setting},
};
use once_cell::sync::Lazy;
use std::{env, path::PathBuf};

/// `OMP_TARGET_OFFLOAD`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    Default,
    Mandatory,
    Disabled,
}

/// `LIBOMPTARGET_RUN_AHEAD`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RunAhead {
    #[default]
    Off,
    On,
    /// Also on memory whose device address the program holds.
    All,
}

pub struct Settings {
    pub policy: Policy,
    pub plugin_folders: Vec<PathBuf>,
    pub always_attach: bool,
    /// The most that each pool may hold unused.
    pub pool_bytes: Option<usize>,
    /// Larger blocks go straight back to the device.
    pub largest_pooled: Option<usize>,
    pub dump_entries: bool,
    /// A variable is set that libomp acts on when it starts.
    pub concerns_libomp: bool,
    /// The user has told libomp how to run `nowait` constructs.
    pub sets_helper_threads: bool,
    /// Drivers start when a binary registers, not at the first offload.
    pub start_early: bool,
    pub run_ahead: RunAhead,
}

/// The folder of this library's file, where the plugins and the listeners are.
pub fn own_folder() -> Option<PathBuf> {
    Some(objects::locate(own_folder as *const () as usize)?.0.parent()?.into())
}

fn policy() -> Setting<Policy> {
    let parse = |text: &str| match text {
        "default" => Some(Policy::Default),
        "mandatory" => Some(Policy::Mandatory),
        "disabled" => Some(Policy::Disabled),
        _ => None,
    };
    setting::read("OMP_TARGET_OFFLOAD", || "mandatory, disabled or default".into(), parse)
}

fn run_ahead() -> Setting<RunAhead> {
    let parse = |text: &str| match setting::parse_switch(text) {
        Some(is_on) => Some(if is_on { RunAhead::On } else { RunAhead::Off }),
        None => (text == "all").then_some(RunAhead::All),
    };
    setting::read("LIBOMPTARGET_RUN_AHEAD", || "0, 1 or all".into(), parse)
}

/// First read while `fork` is postponed, so that no child inherits it half read.
pub static SETTINGS: Lazy<Settings> = Lazy::new(|| Settings {
    policy: or_warn(policy()).unwrap_or_default(),
    plugin_folders: env::split_paths(&setting::text("LIBOMPTARGET_PLUGIN_PATH").unwrap_or_default())
        .filter(|folder| !folder.as_os_str().is_empty())
        .collect(),
    always_attach: or_warn(setting::switch("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS")).unwrap_or(false),
    pool_bytes: or_warn(setting::bytes("LIBOMPTARGET_POOL_SIZE")).map(|bytes| bytes as usize),
    largest_pooled: or_warn(setting::bytes("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD")).map(|bytes| bytes as usize),
    concerns_libomp: ["OMP_DEFAULT_DEVICE", "OMP_DISPLAY_ENV", "OMP_TOOL_LIBRARIES", "KMP_SETTINGS"]
        .into_iter()
        .any(|name| env::var_os(name).is_some()),
    sets_helper_threads: ["LIBOMP_USE_HIDDEN_HELPER_TASK", "LIBOMP_NUM_HIDDEN_HELPER_THREADS"]
        .into_iter()
        .any(|name| setting::text(name).is_some()),
    start_early: or_warn(setting::switch("LIBOMPTARGET_START_EARLY")).unwrap_or(false),
    run_ahead: or_warn(run_ahead()).unwrap_or_default(),
    dump_entries: or_warn(setting::switch("OMPTARGET_DUMP_OFFLOAD_ENTRIES")).unwrap_or(false),
});
