//! Which devices can run a binary, and why the others cannot.

use super::{
    Binary,
    plugin::{self, Plugin, Properties},
    registry,
};
use omptarget_ffi as ffi;

/// A device that a plugin has, before it is given a number.
#[derive(Clone)]
pub struct DeviceInfo {
    pub plugin: &'static Plugin,
    /// The plugin's own index.
    pub index: i32,
    pub properties: Properties,
}

impl DeviceInfo {
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.plugin, other.plugin) && self.index == other.index
    }

    pub fn uid(&self) -> String {
        self.plugin.uid(self.index)
    }

    /// The index of the binary's image that suits this device best, or why none does.
    pub fn best_image(&self, binary: &Binary) -> Result<usize, String> {
        let (mut best, mut refusals) = (None, Vec::new());
        for (index, image) in binary.images.iter().enumerate() {
            let image = binary.plugin_image(image);
            match self.plugin.accepts(image).then(|| self.plugin.rank(self.index, image)) {
                Some(Ok(rank)) if best.is_none_or(|(best, _)| rank > best) => best = Some((rank, index)),
                Some(Err(refusal)) => refusals.push(refusal),
                _ => {}
            }
        }
        best.map(|best| best.1).ok_or_else(|| {
            if refusals.is_empty() {
                refusals.extend(binary.images.iter().map(|image| {
                    format!("it has an image for {}, not for {}", image.description, self.properties.name)
                }));
            }
            [refusals, binary.damage.clone()].concat().join("; ")
        })
    }

    fn unmet_requirement(&self) -> Option<String> {
        let clause = if registry::requires() & ffi::TGT_REQUIRES_REVERSE_OFFLOAD != 0 {
            "reverse_offload"
        } else {
            (registry::requires_unified_memory() && !self.properties.supports_unified_memory)
                .then_some("unified_shared_memory")?
        };
        Some(format!("{} does not support 'requires {clause}'", self.properties.name))
    }
}

/// A plugin's devices, or why it has none.
pub fn devices_of(plugin: &'static Plugin) -> Result<Vec<DeviceInfo>, String> {
    plugin.set_requires(registry::requires());
    (0..plugin.device_count()?)
        .map(|index| Ok(DeviceInfo { plugin, index, properties: plugin.properties(index)? }))
        .collect()
}

pub struct Discovery {
    pub devices: Vec<DeviceInfo>,
    /// Why there are not more.
    pub obstacles: Vec<String>,
    /// Whether an obstacle is more than a machine without that kind of device.
    pub deserves_warning: bool,
}

impl Discovery {
    pub const EMPTY: Self = Self { devices: Vec::new(), obstacles: Vec::new(), deserves_warning: false };

    pub fn note(&mut self, obstacle: String, deserves_warning: bool) {
        self.deserves_warning |= deserves_warning;
        if !self.obstacles.contains(&obstacle) {
            self.obstacles.push(obstacle);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.obstacles.into_iter().for_each(|obstacle| self.note(obstacle, other.deserves_warning));
        for info in other.devices {
            if !self.devices.iter().any(|known| known.is(&info)) {
                self.devices.push(info);
            }
        }
    }

    /// Opens the plugins that may matter to the binary, and asks them.
    pub fn of(binary: &Binary) -> Self {
        let mut found = Self::EMPTY;
        binary.damage.iter().for_each(|damage| found.note(damage.clone(), true));
        let mut is_claimed = vec![false; binary.images.len()];
        for candidate in
            plugin::candidates().iter().filter(|c| binary.images.iter().any(|image| c.may_run(image.machine)))
        {
            let Ok(plugin) = candidate.open().map_err(|reason| found.note(reason.into(), true)) else { continue };
            let accepted: Vec<bool> =
                binary.images.iter().map(|image| plugin.accepts(binary.plugin_image(image))).collect();
            is_claimed.iter_mut().zip(&accepted).for_each(|(claimed, accepted)| *claimed |= accepted);
            if accepted.contains(&true) {
                found.ask(plugin, binary);
            }
        }
        for (image, _) in binary.images.iter().zip(is_claimed).filter(|(_, claimed)| !claimed) {
            found.note(format!("no plugin takes the foreign device image for {}", image.description), true);
        }
        found
    }

    fn ask(&mut self, plugin: &'static Plugin, binary: &Binary) {
        for info in devices_of(plugin).map_err(|reason| self.note(reason, false)).unwrap_or_default() {
            match info.unmet_requirement().or_else(|| info.best_image(binary).err()) {
                Some(obstacle) => self.note(obstacle, true),
                None => self.devices.push(info),
            }
        }
    }
}

/// Tells the plugins that take one of its images that a binary comes or goes.
pub fn announce(binary: &Binary, comes: bool) {
    for plugin in plugin::loaded() {
        let images = binary.images.iter().map(|image| binary.plugin_image(image));
        plugin.announce(&mut images.filter(|&image| plugin.accepts(image)).collect::<Vec<_>>(), comes);
    }
}
