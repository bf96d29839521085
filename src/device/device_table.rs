//! Device numbers. A device gets one when some binary has an image for it, and keeps it.

use super::{
    Device,
    discovery::{self, DeviceInfo, Discovery},
    plugin, registry, selection, startup,
};
use crate::{
    base::{Cause, Error, Policy, Result, SETTINGS, epoch, fork},
    events::{self, Event},
    map::{Sharing, Table},
};
use omptarget_ffi::TGT_TO_HOST;
use omptarget_support::{
    lock::{Guard, Lock},
    message,
};
use once_cell::race::{OnceBox, OnceRef};
use std::{
    ffi::{CStr, CString},
    mem,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
};

pub const MAX_DEVICES: usize = 256;
/// `omp_initial_device`.
const INITIAL_DEVICE: i64 = -1;

/// A numbered device, which starts when it is first used.
pub struct Slot {
    pub number: i32,
    pub info: DeviceInfo,
    uid: OnceBox<CString>,
    device: OnceBox<Result<Device>>,
}

pub struct Discovered {
    /// It has every device that could run something, whether or not `OMP_AVAILABLE_DEVICES` allows it.
    all: Discovery,
    /// The last binary that some thread has undertaken to announce to the plugins.
    announced: registry::Id,
}

static DISCOVERED: Lock<Discovered> = Lock::new(Discovered { all: Discovery::EMPTY, announced: 0 });
static DISCOVERED_EPOCH: AtomicU64 = AtomicU64::new(0);
static SLOTS: [OnceRef<'static, Slot>; MAX_DEVICES] = [const { OnceRef::new() }; MAX_DEVICES];
static STARTED: [OnceRef<'static, Device>; MAX_DEVICES] = [const { OnceRef::new() }; MAX_DEVICES];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// What `omp_get_num_devices` returns, which is also the host's number.
#[inline]
pub fn count() -> usize {
    if DISCOVERED_EPOCH.load(Ordering::Acquire) != epoch::current() {
        discover();
    }
    COUNT.load(Ordering::Acquire)
}

/// Finds devices for the new binaries. Plugins are asked outside the lock, so two threads may both ask them.
#[cold]
fn discover() {
    fork::postponed(|| {
        let (known, epoch) = (DISCOVERED_EPOCH.load(Ordering::Acquire), epoch::current());
        let binaries = if SETTINGS.policy == Policy::Disabled { Vec::new() } else { registry::since(known) };
        let mut found = Discovery::EMPTY;
        binaries.iter().for_each(|(_, binary)| found.merge(Discovery::of(binary)));
        found.obstacles.iter().for_each(|obstacle| log::debug!("{obstacle}"));
        let mut discovered = DISCOVERED.lock();
        discovered.add(found);
        let last = binaries.last().map_or(0, |(id, _)| *id).max(discovered.announced);
        let announced = mem::replace(&mut discovered.announced, last);
        drop(discovered);
        binaries.iter().filter(|(id, _)| *id > announced).for_each(|(_, binary)| discovery::announce(binary, true));
        DISCOVERED_EPOCH.fetch_max(epoch, Ordering::AcqRel);
    })
}

/// Numbers all devices of all plugins, whether or not the program has an image for them.
pub fn add_all() {
    if SETTINGS.policy != Policy::Disabled {
        count();
        let plugins = plugin::candidates().iter().filter_map(|candidate| candidate.open().ok());
        let devices = plugins.filter_map(|plugin| discovery::devices_of(plugin).ok()).flatten().collect();
        DISCOVERED.lock().add(Discovery { devices, ..Discovery::EMPTY });
    }
}

impl Discovered {
    /// Numbers the available devices that have no number yet, accelerators first.
    fn add(&mut self, mut found: Discovery) {
        let known = self.all.devices.len();
        found.devices.sort_by_key(|info| info.properties.kind);
        self.all.merge(found);
        if self.all.devices.len() == known {
            return;
        }
        match selection::available(&self.all.devices) {
            Ok(infos) => infos.into_iter().filter(|info| slots().all(|slot| !slot.info.is(info))).for_each(add_slot),
            Err(obstacle) => self.all.note(obstacle, true),
        }
    }
}

fn add_slot(info: &DeviceInfo) {
    let number = COUNT.load(Ordering::Relaxed);
    let Some(place) = SLOTS.get(number) else {
        return message::warning(format_args!("{} is left out: the limit is {MAX_DEVICES} devices", info.uid()));
    };
    let slot = Slot { number: number as i32, info: info.clone(), uid: OnceBox::new(), device: OnceBox::new() };
    log::debug!("device {number} is {} ({}), of plugin {}", info.properties.name, info.uid(), info.plugin.name);
    place.get_or_init(|| Box::leak(Box::new(slot)));
    COUNT.store(number + 1, Ordering::Release);
}

/// The devices that have numbers so far.
pub fn slots() -> impl Iterator<Item = &'static Slot> {
    SLOTS.iter().map_while(OnceRef::get)
}

pub fn started() -> impl Iterator<Item = &'static Device> {
    STARTED[..COUNT.load(Ordering::Acquire)].iter().filter_map(OnceRef::get)
}

impl Slot {
    pub fn uid(&self) -> &CStr {
        self.uid.get_or_init(|| Box::new(CString::new(self.info.uid()).unwrap_or_default()))
    }

    pub(super) fn device(&self) -> Option<&Device> {
        self.device.get()?.as_ref().ok()
    }

    pub fn start(&'static self) -> Result<&'static Device> {
        fork::postponed(|| {
            let count = COUNT.load(Ordering::Acquire) as i32;
            let start = || self.device.get_or_init(|| Box::new(Device::start(self, count)));
            let device = self.device.get().map_or_else(|| startup::run(start), Ok);
            let device = device.map_err(|reason| Cause::Unsupported(reason.into()))?.as_ref().map_err(Error::clone)?;
            if STARTED[self.number as usize].set(device).is_ok() {
                log::debug!("device {} has started", self.number);
                let (flags, requires) = (self.info.properties.flags, registry::requires());
                events::send(&Event::DeviceStarted { device: self.number, flags, requires });
            }
            device.check_usable().map(|()| device)
        })
    }
}

#[derive(Clone, Copy)]
pub enum Target<T> {
    Host,
    Device(T),
}

/// The device that a routine's number names. The host is -1 as well as the number of devices.
pub fn slot(number: i64) -> Result<Target<&'static Slot>> {
    let count = count();
    match usize::try_from(number).ok().filter(|&index| index < count).and_then(|index| SLOTS[index].get()) {
        Some(slot) => Ok(Target::Device(slot)),
        None if number == count as i64 || number == INITIAL_DEVICE => Ok(Target::Host),
        None => Err(Cause::BadDevice { number, count }.into()),
    }
}

/// The device of that number, if it has started.
#[inline]
pub fn ready(number: i32) -> Option<&'static Device> {
    STARTED.get(number as usize).and_then(OnceRef::get).filter(|device| device.is_usable())
}

/// Starts the device, but loads no image.
#[inline]
pub fn for_routine(number: i32) -> Result<Target<&'static Device>> {
    ready(number).map_or_else(|| start(number.into()), |device| Ok(Target::Device(device)))
}

#[cold]
fn start(number: i64) -> Result<Target<&'static Device>> {
    Ok(match slot(number)? {
        Target::Host => Target::Host,
        Target::Device(slot) => Target::Device(slot.start()?),
    })
}

impl Target<&'static Device> {
    #[inline]
    pub fn device(self) -> Option<&'static Device> {
        if let Self::Device(device) = self { Some(device) } else { None }
    }

    /// For whatever looks at mappings, since an image brings those of its variables.
    #[inline]
    pub fn with_images(self) -> Result<Self> {
        match self {
            Self::Device(device) if !device.has_every_image() => device.load_new_images().map(|()| self),
            _ => Ok(self),
        }
    }
}

/// The device of that number, if it has started and has every image.
#[inline]
pub fn ready_for_construct(number: i64) -> Option<&'static Device> {
    STARTED.get(number as usize)?.get().filter(|device| device.has_every_image())
}

/// Applies `OMP_TARGET_OFFLOAD`, starts the device and loads its images. `is_default` means that no clause named it.
#[cold]
pub fn for_construct(number: i64, is_default: bool) -> Result<Target<&'static Device>> {
    if SETTINGS.policy == Policy::Disabled {
        return Ok(Target::Host);
    }
    if count() == 0 {
        let asks_for_host = number == INITIAL_DEVICE || number == 0 && !is_default;
        if SETTINGS.policy == Policy::Mandatory && !asks_for_host {
            return Err(Cause::NoDevice(why_no_device()).into());
        }
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if !HAS_WARNED.load(Ordering::Relaxed)
            && DISCOVERED.lock().all.deserves_warning
            && !HAS_WARNED.swap(true, Ordering::Relaxed)
        {
            message::warning(format_args!("target regions run on the host: {}", why_no_device()));
        }
        // Without any device, programs that name one still expect to run.
        if number >= INITIAL_DEVICE {
            return Ok(Target::Host);
        }
    }
    start(number)?.with_images()
}

fn why_no_device() -> String {
    let obstacles = Some(DISCOVERED.lock().all.obstacles.join("; ")).filter(|text| !text.is_empty());
    obstacles.unwrap_or_else(|| "it has no device image; build it with -fopenmp-targets or --offload-arch".into())
}

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> Guard<'static, Discovered> {
    DISCOVERED.lock()
}

/// The devices as the event sinks see them.
pub struct AllDevices;

impl events::Devices for AllDevices {
    fn count(&self) -> i32 {
        count() as i32
    }

    fn table(&self, number: i32) -> Option<&'static Table> {
        Some(STARTED.get(number as usize)?.get()?.table())
    }

    fn has_separate_memory(&self, number: i32) -> bool {
        ready(number).is_some_and(|device| device.rules().sharing == Sharing::Separate)
    }

    unsafe fn read(&self, number: i32, address: usize, into: &mut [u8]) -> bool {
        let (to, size) = (into.as_mut_ptr() as usize, into.len());
        // SAFETY: `into` has room, and the trait's contract covers the device's range.
        ready(number).is_some_and(|device| unsafe { device.driver().copy_now(TGT_TO_HOST, to, address, size) }.is_ok())
    }
}
