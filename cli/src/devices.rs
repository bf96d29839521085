//! `omptarget devices`: what each plugin offers here.

use crate::{
    launch,
    output::Format,
    text::{self, Palette},
};
use anyhow::Result;
use omptarget::device::{
    discovery::{self, DeviceInfo},
    plugin,
};
use serde::Serialize;
use std::{env, path::PathBuf};

#[derive(Serialize)]
pub struct Device {
    pub uid: String,
    pub name: String,
    plugin: String,
    kind: &'static str,
    vendor: String,
    architecture: String,
    memory_bytes: u64,
}

impl From<&DeviceInfo> for Device {
    fn from(info: &DeviceInfo) -> Self {
        let properties = info.properties.clone();
        Self {
            uid: info.uid(),
            kind: properties.kind.name(),
            name: properties.name,
            plugin: info.plugin.name.clone(),
            vendor: properties.vendor,
            architecture: properties.architecture,
            memory_bytes: properties.memory_bytes,
        }
    }
}

#[derive(Serialize)]
struct Plugin {
    name: String,
    path: PathBuf,
    device_count: usize,
    /// Why it offers none.
    reason: Option<String>,
}

#[derive(Serialize)]
struct Report {
    devices: Vec<Device>,
    plugins: Vec<Plugin>,
}

/// The runtime's code in this command looks for plugins beside the command, so it is told where they are.
pub fn find_plugins() -> Result<()> {
    const VARIABLE: &str = "LIBOMPTARGET_PLUGIN_PATH";
    let users = omptarget_support::setting::text(VARIABLE).unwrap_or_default();
    let folders = env::join_paths(env::split_paths(&users).chain([launch::library_folder()?]))?;
    // SAFETY: the command has one thread.
    unsafe { env::set_var(VARIABLE, folders) };
    Ok(())
}

pub fn main(format: Format) -> Result<()> {
    find_plugins()?;
    let (mut infos, mut plugins) = (Vec::new(), Vec::new());
    for candidate in plugin::candidates() {
        let found = candidate.open().map_err(String::from).and_then(discovery::devices_of);
        let (device_count, reason) = (found.as_ref().map_or(0, Vec::len), found.as_ref().err().cloned());
        plugins.push(Plugin { name: candidate.name.clone(), path: candidate.path.clone(), device_count, reason });
        infos.extend(found.into_iter().flatten());
    }
    infos.sort_by_key(|info| info.properties.kind);
    format.print(&Report { devices: infos.iter().map(Device::from).collect(), plugins }, render)
}

fn render(report: &Report, palette: Palette) -> String {
    let cells = |device: &Device| {
        let memory = if device.memory_bytes == 0 { "unknown".into() } else { text::bytes(device.memory_bytes) };
        [device.uid.clone(), device.plugin.clone(), device.architecture.clone(), memory, device.name.clone()]
    };
    let rows: Vec<_> = report.devices.iter().map(cells).collect();
    let mut out = match rows.is_empty() {
        true => "There is no device.\n".into(),
        false => text::table(["UID", "plugin", "architecture", "memory", "name"], 0, &rows, palette),
    };
    out.extend(report.plugins.iter().filter_map(|plugin| Some(text::note(plugin.reason.as_ref()?, palette))));
    out
}
