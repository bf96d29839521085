//! One image on one device: its kernels, its variables, its constructors and its destructors.

use super::{Binary, Device, Geometry, Image, Kernel, registry, replicas::Replicas};
use crate::{
    base::{Cause, Result, Span},
    map::{Mapping, Origin, WORD},
};
use omptarget_ffi as ffi;
use omptarget_support::{lock::Backoff, objects};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Arc,
};

#[derive(Default)]
pub struct Module {
    /// The plugin may keep a pointer to its description of the image, and returns a table for it.
    handles: Option<(Box<PluginImage>, usize)>,
    /// With the host's key for each.
    pub kernels: Vec<(usize, Kernel)>,
    pub variables: Vec<Mapping>,
    /// Under unified memory, the host's own variables, which are present without a copy.
    unified: Vec<Mapping>,
    /// The host addresses of the variables that are constants.
    constants: BTreeSet<usize>,
    pub replicas: Arc<Replicas>,
    destructors: Vec<usize>,
}

struct PluginImage(ffi::__tgt_device_image);

// SAFETY: it points into a `Binary`, which any thread may read.
unsafe impl Send for PluginImage {}

impl Module {
    /// Loads an image and runs its constructors.
    pub fn load(device: &Device, binary: &Binary, image: &Image) -> Result<Self> {
        let mut module = Self::default();
        if binary.entries.is_empty() && !device.driver().plugin.wants_empty_images() {
            return Ok(module);
        }
        // Its constructors may use another image's variables.
        device.finish_backlog();
        let mut description = Box::new(PluginImage(binary.plugin_image(image)));
        let (table, addresses) = device.driver().load(&mut description.0, binary.entries.len())?;
        module.handles = Some((description, table));
        if let Err(error) = module.resolve(device, binary, image, &addresses) {
            Self { destructors: Vec::new(), ..module }.unload(device);
            return Err(error);
        }
        Ok(module)
    }

    fn resolve(&mut self, device: &Device, binary: &Binary, image: &Image, addresses: &[usize]) -> Result<()> {
        let (driver, mut constructors) = (device.driver(), Vec::new());
        for ((entry, symbol), &address) in binary.entries.iter().zip(&binary.symbols).zip(addresses) {
            let (host, flags, name) = (entry.addr as usize, entry.flags as u32, symbol.name);
            let variable = |host: Range<usize>, device| Mapping::permanent(host, device, name, Origin::Image);
            if entry.size == 0 && flags & (ffi::TGT_ENTRY_CONSTRUCTOR | ffi::TGT_ENTRY_DESTRUCTOR) == 0 {
                let (device, conventions) = (device.number(), image.conventions);
                self.kernels.push((host, Kernel { handle: address, device, name, conventions, ..Kernel::default() }));
            } else if address == 0 || host == 0 {
                // The compiler drops what no device code uses.
            } else if flags & ffi::TGT_ENTRY_CONSTRUCTOR != 0 {
                constructors.push(address);
            } else if flags & ffi::TGT_ENTRY_DESTRUCTOR != 0 {
                self.destructors.push(address);
            } else if flags & ffi::TGT_ENTRY_INDIRECT != 0 {
                let mut function = 0usize;
                // SAFETY: an indirect entry's symbol is a pointer, and the plugin has just given its address.
                unsafe { driver.copy_now(ffi::TGT_TO_HOST, &raw mut function as usize, address, WORD)? };
                // One byte, since a function may be shorter than the entry says.
                self.variables.push(variable(host..host + 1, function));
                self.constants.insert(host);
            } else if flags & ffi::TGT_ENTRY_VTABLE == 0 {
                if let Some(value) = symbol.host_reference.filter(|_| registry::requires_unified_memory()) {
                    // SAFETY: a reference's symbol is a pointer, and the plugin has just given its address.
                    unsafe { driver.copy_now(ffi::TGT_TO_DEVICE, address, &raw const value as usize, WORD)? };
                }
                self.variables.push(variable(host..host + entry.size as usize, address));
                // Under unified memory a reference has the same value in every image.
                let is_shared = symbol.host_reference.is_some() && flags & ffi::TGT_ENTRY_LINK == 0;
                let is_repeated = device.table().view().contains(host);
                if is_shared || is_repeated && objects::at(host, |object| object.is_writable(host)) != Some(true) {
                    self.constants.insert(host);
                }
            }
        }
        for (name, host) in binary.unified_variables.iter().filter(|_| registry::requires_unified_memory()) {
            self.unified.push(Mapping::permanent(host.clone(), host.start, *name, Origin::Unified));
        }
        constructors.into_iter().try_for_each(|constructor| run_alone(device, constructor))
    }

    /// A variable that an earlier image has mapped becomes a replica. After a failure, call `unmap_variables`.
    pub fn map_variables(&mut self, device: &Device) -> Result<()> {
        let (mut conflict, mut repeated) = (None, BTreeMap::new());
        self.variables.retain(|variable| {
            let Err(other) = device.table().view().add(*variable) else { return true };
            conflict = conflict.or((other.origin != Origin::Image).then_some((*variable, other)));
            if other.device != variable.device && !self.constants.contains(&variable.begin) {
                repeated.insert(variable.begin, *variable);
            }
            false
        });
        self.unified.retain(|variable| device.table().view().add(*variable).is_ok());
        if let Some((variable, other)) = conflict {
            let (wanted, mapped) = (Span(variable.begin..variable.end), Span(other.begin..other.end));
            return Err(Cause::Extension { wanted, mapped, mapped_name: other.name, must_be_present: false }
                .about(variable.name));
        }
        self.kernels.iter_mut().for_each(|(_, kernel)| kernel.has_replicas = !repeated.is_empty());
        self.replicas = Arc::new(Replicas::new(repeated.into_values()));
        Ok(())
    }

    /// Waits for the constructs that use them.
    pub fn unmap_variables(&self, device: &Device) {
        for variable in self.variables.iter().chain(&self.unified) {
            let remove = || device.table().view().remove_if(variable.begin, |mapping| !mapping.is_in_use());
            let mut backoff = Backoff::default();
            while let Some((_, false)) = remove() {
                backoff.pause();
            }
        }
    }

    /// A module whose `unload` runs this one's destructors, and leaves the image loaded.
    pub fn split_off_destructors(&mut self) -> Self {
        let replicas = if self.destructors.is_empty() { Arc::default() } else { mem::take(&mut self.replicas) };
        Self { destructors: mem::take(&mut self.destructors), replicas, ..Self::default() }
    }

    /// Failures are not reported: the driver may have shut down, and nothing depends on the outcome.
    pub fn unload(self, device: &Device) {
        if !device.is_usable() {
            return;
        }
        device.finish_backlog();
        drop(self.replicas.restore(device));
        self.destructors.iter().rev().for_each(|&destructor| drop(run_alone(device, destructor)));
        if let Some((_description, table)) = self.handles {
            // SAFETY: the table came from `load`, and the device no longer lists the module's kernels.
            drop(unsafe { device.driver().unload(table) });
        }
    }
}

fn run_alone(device: &Device, kernel: usize) -> Result<()> {
    let geometry =
        Geometry { flags: ffi::TGT_LAUNCH_TEAMS, teams: [1, 0, 0], threads: [1, 0, 0], ..Geometry::default() };
    // SAFETY: the handle is a constructor's or a destructor's, which take no arguments.
    device.driver().blocking(|queue| unsafe { device.driver().launch(kernel, &mut [], 0, -1, &geometry, queue) })
}
