//! The images that a device has loaded, one for each binary, and the kernels in them.

use super::{
    Binary, Device, Kernel, device_table,
    module::Module,
    registry::{self, Id},
};
use crate::{
    base::{Cause, Error, Result, epoch, fork},
    events::{self, Event},
};
use omptarget_support::{
    lock::{Backoff, Guard, Lock},
    objects,
};
use std::{
    cell::Cell,
    collections::BTreeMap,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

#[derive(Default)]
pub struct Images {
    state: Lock<State>,
    /// The last epoch in which every binary was loaded.
    complete: AtomicU64,
}

#[derive(Default)]
pub struct State {
    loaded: BTreeMap<Id, Loaded>,
    /// By the host's key. Binaries that define the same template share a key, and the first one's kernel runs.
    kernels: BTreeMap<(usize, Id), Kernel>,
    /// When the thread that is loading an image began.
    loading_since: Option<Instant>,
}

struct Loaded {
    binary: Arc<Binary>,
    /// Or why the binary has nothing for this device.
    module: std::result::Result<Module, String>,
}

thread_local! {
    /// An image's constructors may call the runtime while it is being loaded.
    static IS_LOADING: Cell<bool> = const { Cell::new(false) };
}

impl Images {
    pub fn freeze(&self) -> Guard<'_, State> {
        self.state.lock()
    }

    /// The next construct takes the slow path, which checks that the child may use the device.
    pub fn resume_in_child(&self) {
        self.state.lock().loading_since = None;
        self.complete.store(0, Ordering::Relaxed);
    }

    /// Whether this thread is to load the binary. It waits for another that is loading, but only for `timeout`: that
    /// thread may need the loader's lock, which this one holds if it is in a library's constructor.
    fn begin_loading(&self, id: Id, timeout: Duration) -> bool {
        let (mut backoff, mut has_waited_for_loader) = (Backoff::default(), false);
        loop {
            let mut state = self.state.lock();
            if state.loaded.contains_key(&id) {
                return false;
            }
            match state.loading_since.map(|since| since.elapsed() > timeout) {
                Some(false) => drop(state),
                Some(true) if !has_waited_for_loader => {
                    drop(state);
                    // A look-up returns once no other thread is inside `dlopen`.
                    objects::symbol(c"dlopen");
                    std::thread::sleep(timeout / 10);
                    has_waited_for_loader = true;
                }
                _ => {
                    state.loading_since = Some(Instant::now());
                    return true;
                }
            }
            backoff.pause();
        }
    }

    /// Takes a binary's module out, so that none of its kernels can be found. `reason` explains that to a later launch.
    fn take(&self, id: Id, reason: &str) -> Option<Module> {
        let State { loaded, kernels, .. } = &mut *self.state.lock();
        let module = mem::replace(&mut loaded.get_mut(&id)?.module, Err(reason.into())).ok()?;
        module.kernels.iter().for_each(|&(key, _)| _ = kernels.remove(&(key, id)));
        Some(module)
    }
}

impl Device {
    #[inline]
    pub(super) fn has_every_image(&self) -> bool {
        self.images().complete.load(Ordering::Acquire) == epoch::current()
    }

    #[cold]
    pub(super) fn load_new_images(&self) -> Result<()> {
        if IS_LOADING.get() {
            return Ok(());
        }
        let (images, epoch) = (self.images(), epoch::current());
        // An accelerator's driver may have to compile the image.
        let timeout = Duration::from_millis(if self.properties().uses_host_cores { 250 } else { 10_000 });
        // Plugins hear of a new binary before they load it.
        device_table::count();
        fork::postponed(|| {
            for (id, binary) in registry::since(images.complete.load(Ordering::Acquire)) {
                if images.begin_loading(id, timeout) {
                    IS_LOADING.set(true);
                    let outcome = self.load(id, binary);
                    IS_LOADING.set(false);
                    images.state.lock().loading_since = None;
                    outcome?;
                }
            }
            images.complete.fetch_max(epoch, Ordering::AcqRel);
            Ok(())
        })
    }

    fn load(&self, id: Id, binary: Arc<Binary>) -> Result<()> {
        let state = &self.images().state;
        let index = match self.info().best_image(&binary) {
            Ok(index) => index,
            Err(reason) => {
                let mut state = state.lock();
                state.loaded.extend(registry::contains(id).then_some((id, Loaded { binary, module: Err(reason) })));
                return Ok(());
            }
        };
        let mut module = Module::load(self, &binary, &binary.images[index])?;
        let mut state = state.lock();
        // Another thread may have loaded it, or closed its library.
        let is_wanted = !state.loaded.contains_key(&id) && registry::contains(id);
        let mapped = is_wanted.then(|| module.map_variables(self));
        let Some(Ok(())) = mapped else {
            drop(state);
            mapped.as_ref().inspect(|_| module.unmap_variables(self));
            module.unload(self);
            return mapped.unwrap_or(Ok(()));
        };
        let variables = &module.variables.clone();
        state.kernels.extend(module.kernels.iter().map(|&(key, kernel)| ((key, id), kernel)));
        state.loaded.insert(id, Loaded { binary: Arc::clone(&binary), module: Ok(module) });
        drop(state);
        self.track_variables(variables, true);
        let (device, image) = (self.number(), &*binary.images[index].bytes);
        log::debug!("device {device} has loaded image {index} of the binary at {:#x}", binary.range.start);
        events::send(&Event::ImageLoaded { device, binary: binary.descriptor, image, variables });
        Ok(())
    }

    /// Unloads the image of a binary that is no longer registered.
    pub fn unload(&self, id: Id, binary: &Binary) {
        let module = self.images().take(id, "its library has been closed");
        self.images().state.lock().loaded.remove(&id);
        let Some(module) = module else { return };
        module.unmap_variables(self);
        self.track_variables(&module.variables, false);
        let (device, variables) = (self.number(), &module.variables);
        log::debug!("device {device} unloads the binary at {:#x}", binary.range.start);
        events::emit(|| Event::ImageUnloaded { device, binary: binary.descriptor, variables });
        module.unload(self);
    }

    /// Runs the destructors that the binary's entries list. The image stays, for whatever still offloads.
    pub fn run_destructors(&self, id: Id) {
        let mut state = self.images().state.lock();
        let module = state.loaded.get_mut(&id).and_then(|loaded| loaded.module.as_mut().ok());
        let destructors = module.map(Module::split_off_destructors);
        drop(state);
        destructors.unwrap_or_default().unload(self);
    }

    /// Unloads an image at exit, so that the plugin runs its destructors. Its variables stay mapped.
    pub fn finish_image(&self, id: Id) {
        if let Some(module) = self.images().take(id, "the program has ended") {
            epoch::advance();
            module.unload(self);
        }
    }

    /// Brings the replicas of a kernel's image and the variables in the table to one value.
    #[cold]
    pub fn exchange_replicas(&self, region: usize) -> Result<()> {
        let state = self.images().state.lock();
        let replicas =
            state.find(region).and_then(|(id, _)| Some(state.loaded[&id].module.as_ref().ok()?.replicas.clone()));
        drop(state);
        replicas.map_or(Ok(()), |replicas| replicas.exchange(self))
    }

    pub fn kernel(&self, region: usize) -> Result<Kernel> {
        let state = self.images().state.lock();
        let found = state.find(region).map(|(_, kernel)| kernel);
        let kernel = found.filter(|it| it.handle != 0).ok_or_else(|| state.explain_missing(self.number(), region))?;
        drop(state);
        // SAFETY: the handle is a loaded image's, and a library is not closed while its kernels are launched.
        let calls_host = self.tracker().is_complete() && unsafe { self.driver().calls_host(kernel.handle) };
        Ok(Kernel { calls_host, ..kernel })
    }
}

impl State {
    fn find(&self, region: usize) -> Option<(Id, Kernel)> {
        self.kernels.range((region, 0)..=(region, Id::MAX)).next().map(|(&(_, id), &kernel)| (id, kernel))
    }

    fn explain_missing(&self, device: i32, region: usize) -> Error {
        for Loaded { binary, module } in self.loaded.values() {
            if let Some(index) = binary.entries.iter().position(|entry| entry.addr as usize == region) {
                let name = binary.symbols[index].text.to_string_lossy();
                let reason = module.as_ref().err().map_or("the device image lacks it", String::as_str);
                return Cause::BadImage(format!("device {device} cannot run kernel {name}: {reason}")).into();
            }
        }
        let damage: String =
            self.loaded.values().flat_map(|loaded| &loaded.binary.damage).flat_map(|damage| ["; ", damage]).collect();
        Error::bad_argument(format_args!("no registered binary has a kernel with the key {region:#x}{damage}"))
    }
}
