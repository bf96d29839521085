//! Each binary's image on a device: loading it, mapping its variables, finding its kernels, unloading it.

use super::{Device, device_table, replicas::Replica};
use crate::{
    abi::{
        decode::{Binary, Conventions, Geometry},
        lifecycle,
    },
    base::{
        error::{Cause, Error, Result, Span},
        source::Name,
    },
    device::registry,
    events::{self, Event},
    map::{Mapping, Origin, WORD},
};
use omptarget_ffi as ffi;
use omptarget_support::{lock::Backoff, objects};
use std::{
    cell::Cell,
    collections::BTreeMap,
    mem,
    ops::Range,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

const RUNS_BY_ITSELF: u32 = ffi::TGT_ENTRY_CONSTRUCTOR | ffi::TGT_ENTRY_DESTRUCTOR;

#[derive(Debug, Clone, Copy, Default)]
pub struct Kernel {
    pub handle: usize,
    pub device: i32,
    pub name: Name,
    pub conventions: Conventions,
    /// Its launches need `exchange_replicas` before and after.
    pub has_replicas: bool,
}

#[derive(Default)]
pub struct Images {
    loaded: Vec<Loaded>,
    /// Since when some thread has been loading.
    pub loader: Option<Instant>,
}

struct Loaded {
    binary: Arc<Binary>,
    /// Or why the binary has nothing for this device.
    module: std::result::Result<Module, String>,
}

#[derive(Default)]
struct Module {
    /// The plugin may keep a pointer to its description of the image, and gives a table for it.
    handles: Option<(Box<PluginImage>, usize)>,
    /// By the host's key.
    kernels: Vec<(usize, Kernel)>,
    variables: Vec<Mapping>,
    /// Under unified memory, the host's own variables, which are present without a copy.
    unified: Vec<Mapping>,
    /// The host addresses of the variables that are constants, sorted.
    constants: Vec<usize>,
    replicas: Vec<Replica>,
    destructors: Vec<usize>,
}

struct PluginImage(ffi::__tgt_device_image);

// SAFETY: it points into a `Binary`, which any thread may read.
unsafe impl Send for PluginImage {}

thread_local! {
    /// An image's constructors may call the runtime while it is being loaded.
    static IS_LOADING: Cell<bool> = const { Cell::new(false) };
}

impl Device {
    #[inline]
    pub fn has_every_image(&self) -> bool {
        self.loaded_epoch.load(Ordering::Acquire) == registry::epoch()
    }

    #[inline]
    pub fn load_images(&'static self) -> Result<()> {
        if self.has_every_image() { Ok(()) } else { self.load_new_images() }
    }

    #[cold]
    fn load_new_images(&'static self) -> Result<()> {
        if IS_LOADING.get() {
            return Ok(());
        }
        let epoch = registry::epoch();
        // Plugins hear of a new binary before they load it.
        device_table::count();
        for binary in registry::binaries() {
            if self.claim(&binary) {
                IS_LOADING.set(true);
                let outcome = self.load(binary);
                IS_LOADING.set(false);
                self.images.lock().loader = None;
                outcome?;
            }
        }
        lifecycle::watch_for_exit();
        self.loaded_epoch.fetch_max(epoch, Ordering::AcqRel);
        Ok(())
    }

    /// Whether this thread is to load the binary. It waits for another that is loading, but not for ever: that one may
    /// be waiting for the dynamic loader's lock, which this one has if it runs in a library's constructor.
    fn claim(&self, binary: &Arc<Binary>) -> bool {
        let patience = Duration::from_millis(if self.properties.is_cpu() { 250 } else { 10_000 });
        let (mut backoff, mut has_probed) = (Backoff::default(), false);
        loop {
            let mut images = self.images.lock();
            if images.position(binary).is_some() {
                return false;
            }
            match images.loader.map(|since| since.elapsed() > patience) {
                Some(false) => drop(images),
                Some(true) if !has_probed => {
                    drop(images);
                    // SAFETY: this only looks a name up. It returns once no other thread is inside `dlopen`.
                    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"dlopen".as_ptr()) };
                    std::thread::sleep(patience / 10);
                    has_probed = true;
                }
                _ => {
                    images.loader = Some(Instant::now());
                    return true;
                }
            }
            backoff.pause();
        }
    }

    fn load(&'static self, binary: Arc<Binary>) -> Result<()> {
        let place = self.slot.offer.best_image(&binary);
        let mut module = match &place {
            Ok(place) => Ok(self.prepare(&binary, *place)?),
            Err(reason) => Err(reason.clone()),
        };
        let mut images = self.images.lock();
        // Another thread may have loaded it, or closed its library.
        let is_wanted = images.position(&binary).is_none() && registry::contains(&binary);
        let outcome = module.as_mut().ok().filter(|_| is_wanted).map_or(Ok(()), |module| self.map_variables(module));
        if !is_wanted || outcome.is_err() {
            drop(images);
            self.discard(module.unwrap_or_default());
            return outcome;
        }
        let variables = module.as_ref().map(|module| module.variables.clone()).unwrap_or_default();
        images.loaded.push(Loaded { binary: Arc::clone(&binary), module });
        drop(images);
        if let Ok(place) = place {
            log::debug!("device {} has loaded image {place} of the binary at {:#x}", self.number, binary.range.start);
            events::emit(|| Event::ImageLoaded {
                device: self,
                binary: &binary,
                image: &binary.images[place].bytes,
                variables: &variables,
            });
        }
        Ok(())
    }

    /// Loads an image and runs its constructors. No other thread sees it yet.
    fn prepare(&self, binary: &Binary, place: usize) -> Result<Module> {
        if binary.entries.is_empty() && !self.driver.plugin.wants_empty_images() {
            return Ok(Module::default());
        }
        let mut image = Box::new(PluginImage(binary.plugin_image(&binary.images[place])));
        let (table, addresses) = self.driver.load(&mut image.0, binary.entries.len())?;
        let mut module = Module { handles: Some((image, table)), ..Module::default() };
        match self.resolve(binary, binary.images[place].conventions, &addresses, &mut module) {
            Ok(()) => Ok(module),
            Err(error) => {
                self.discard(Module { destructors: Vec::new(), ..module });
                Err(error)
            }
        }
    }

    fn resolve(
        &self,
        binary: &Binary,
        conventions: Conventions,
        addresses: &[usize],
        module: &mut Module,
    ) -> Result<()> {
        let mut constructors = Vec::new();
        for ((entry, symbol), &address) in binary.entries.iter().zip(&binary.symbols).zip(addresses) {
            let (host, flags, name) = (entry.addr as usize, entry.flags as u32, symbol.name);
            let variable = |host: Range<usize>, device| Mapping::permanent(host, device, name, Origin::Image);
            if entry.size == 0 && flags & RUNS_BY_ITSELF == 0 {
                module.kernels.push((
                    host,
                    Kernel { handle: address, device: self.number, name, conventions, has_replicas: false },
                ));
            } else if address == 0 || host == 0 {
                // The compiler drops what no device code uses.
            } else if flags & ffi::TGT_ENTRY_CONSTRUCTOR != 0 {
                constructors.push(address);
            } else if flags & ffi::TGT_ENTRY_DESTRUCTOR != 0 {
                module.destructors.push(address);
            } else if flags & ffi::TGT_ENTRY_INDIRECT != 0 {
                let mut function = 0usize;
                // SAFETY: the image has a pointer at that address.
                unsafe { self.driver.copy_now(ffi::TGT_TO_HOST, &raw mut function as usize, address, WORD)? };
                // One byte, since a function may be shorter than the entry says.
                module.variables.push(variable(host..host + 1, function));
                module.constants.push(host);
            } else if flags & ffi::TGT_ENTRY_VTABLE == 0 {
                if let Some(value) = symbol.host_reference.filter(|_| registry::requires_unified_memory()) {
                    // SAFETY: the image has a pointer at that address.
                    unsafe { self.driver.copy_now(ffi::TGT_TO_DEVICE, address, &raw const value as usize, WORD)? };
                }
                module.variables.push(variable(host..host + entry.size as usize, address));
                // Under unified memory a reference has the same value in every image.
                let is_shared = symbol.host_reference.is_some() && flags & ffi::TGT_ENTRY_LINK == 0;
                if is_shared
                    || self.table.view().lookup(host).is_some()
                        && objects::at(host, |it| it.is_writable(host)) != Some(true)
                {
                    module.constants.push(host);
                }
            }
        }
        if registry::requires_unified_memory() {
            module.unified.extend(binary.unified_variables().into_iter().map(|(place, host)| {
                Mapping::permanent(host.clone(), host.start, binary.symbols[place].name, Origin::Unified)
            }));
        }
        module.constants.sort_unstable();
        module.kernels.sort_by_key(|kernel| kernel.0);
        constructors.into_iter().try_for_each(|constructor| self.run_alone(constructor))
    }

    fn run_alone(&self, kernel: usize) -> Result<()> {
        let geometry =
            Geometry { flags: ffi::TGT_LAUNCH_TEAMS, teams: [1, 0, 0], threads: [1, 0, 0], ..Geometry::default() };
        // SAFETY: constructors and destructors take no arguments.
        self.driver.blocking(|queue| unsafe { self.driver.launch(kernel, &mut [], 0, -1, &geometry, queue) })
    }

    /// A variable that an earlier image has mapped becomes a replica.
    fn map_variables(&self, module: &mut Module) -> Result<()> {
        let (mut conflict, mut repeated) = (None, BTreeMap::new());
        module.variables.retain(|variable| match self.table.view().add(*variable) {
            Ok(()) => true,
            Err(other) => {
                conflict = conflict.or((other.origin != Origin::Image).then_some((*variable, other)));
                if other.device != variable.device && module.constants.binary_search(&variable.begin).is_err() {
                    repeated.insert(variable.begin, *variable);
                }
                false
            }
        });
        module.unified.retain(|variable| self.table.view().add(*variable).is_ok());
        let replicas = match conflict {
            None => repeated.into_values().map(|variable| Replica::new(self, variable)).collect(),
            Some((variable, other)) => {
                let (wanted, mapped) = (Span(variable.begin..variable.end), Span(other.begin..other.end));
                Err(Cause::Extension { wanted, mapped, mapped_name: other.name }.about(variable.name))
            }
        };
        module.replicas = replicas.inspect_err(|_| self.unmap_variables(module))?;
        module.kernels.iter_mut().for_each(|(_, kernel)| kernel.has_replicas = !module.replicas.is_empty());
        Ok(())
    }

    /// Brings the replicas of a kernel's image and the variables in the table to one value.
    #[cold]
    pub fn exchange_replicas(&self, region: usize) -> Result<()> {
        let mut images = self.images.lock();
        let mut modules = images.loaded.iter_mut().filter_map(|loaded| loaded.module.as_mut().ok());
        let module = modules.find(|module| module.kernels.binary_search_by_key(&region, |kernel| kernel.0).is_ok());
        module.into_iter().flat_map(|module| &mut module.replicas).try_for_each(|replica| replica.exchange(self))
    }

    fn unmap_variables(&self, module: &Module) {
        for variable in module.variables.iter().chain(&module.unified) {
            let mut backoff = Backoff::default();
            let is_in_use = || {
                matches!(self.table.view().remove_if(variable.begin, |mapping| !mapping.is_in_use()), Some((_, false)))
            };
            while is_in_use() {
                backoff.pause();
            }
        }
    }

    /// Failures are not reported: the driver may have shut down, and nothing depends on the outcome.
    fn discard(&self, module: Module) {
        if !self.is_usable() {
            return;
        }
        module.replicas.iter().for_each(|replica| drop(replica.restore(self)));
        module.destructors.iter().rev().for_each(|&destructor| drop(self.run_alone(destructor)));
        if let Some((_image, table)) = module.handles {
            // SAFETY: the table came from `load`, and its kernels can no longer be found.
            drop(unsafe { self.driver.unload(table) });
        }
    }

    /// The binary is no longer registered.
    pub fn unload(&'static self, binary: &Arc<Binary>) {
        let mut images = self.images.lock();
        let Some(Loaded { module: Ok(module), .. }) = images.position(binary).map(|place| images.loaded.remove(place))
        else {
            return;
        };
        drop(images);
        self.unmap_variables(&module);
        log::debug!("device {} unloads the binary at {:#x}", self.number, binary.range.start);
        events::emit(|| Event::ImageUnloaded { device: self, binary, variables: &module.variables });
        self.discard(module);
    }

    /// At exit the image stays, for the handlers and threads that still offload.
    pub fn run_destructors(&self, binary: &Arc<Binary>) {
        let mut images = self.images.lock();
        let module = images.position(binary).and_then(|place| images.loaded[place].module.as_mut().ok());
        let ending = module.filter(|module| !module.destructors.is_empty()).map(|module| Module {
            destructors: mem::take(&mut module.destructors),
            replicas: mem::take(&mut module.replicas),
            ..Module::default()
        });
        drop(images);
        self.discard(ending.unwrap_or_default());
    }

    /// The very end: lets the plugin run the image's own destructors.
    pub fn finish_image(&self, binary: &Arc<Binary>) {
        let mut images = self.images.lock();
        let module = images.position(binary).map(|place| &mut images.loaded[place].module);
        let module = module.map(|module| mem::replace(module, Err("the program has ended".into())));
        drop(images);
        if let Some(Ok(module)) = module {
            registry::advance_epoch();
            self.discard(module);
        }
    }

    pub fn kernel(&self, region: usize) -> Result<Kernel> {
        let images = self.images.lock();
        for Loaded { binary, module } in &images.loaded {
            let reason = match module {
                Ok(module) => match module
                    .kernels
                    .binary_search_by_key(&region, |kernel| kernel.0)
                    .map(|place| module.kernels[place].1)
                {
                    Ok(kernel) if kernel.handle != 0 => return Ok(kernel),
                    Ok(_) => "the device image lacks it",
                    Err(_) => continue,
                },
                Err(reason) => reason,
            };
            if let Some(place) = binary.entries.iter().position(|entry| entry.addr as usize == region) {
                let name = binary.symbols[place].text.to_string_lossy();
                return Err(
                    Cause::BadImage(format!("device {} cannot run kernel {name}: {reason}", self.number)).into()
                );
            }
        }
        let damage: String =
            images.loaded.iter().flat_map(|loaded| &loaded.binary.damage).flat_map(|damage| ["; ", damage]).collect();
        Err(Error::bad_argument(format_args!("no registered binary has a kernel with the key {region:#x}{damage}")))
    }
}

impl Images {
    fn position(&self, binary: &Arc<Binary>) -> Option<usize> {
        self.loaded.iter().position(|loaded| Arc::ptr_eq(&loaded.binary, binary))
    }
}
