//! Device numbers. A device gets one when some binary has an image for it, and keeps it.

use super::{
    Device,
    discovery::{self, DeviceInfo, Discovery},
    selection,
};
use crate::{
    abi::{decode::Binary, libomp},
    base::{
        error::{Cause, Error, Result},
        settings::{Policy, SETTINGS},
    },
    device::{plugin, registry},
};
use omptarget_support::{
    lock::{Guard, Lock},
    message,
};
use once_cell::{race::OnceRef, sync::OnceCell};
use std::{
    ffi::{CStr, CString},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
};

pub const MOST_DEVICES: usize = 256;
/// `omp_initial_device`. In a `device` clause it cannot be told from no clause.
const INITIAL_OR_DEFAULT: i64 = -1;

/// A numbered device, which starts when it is first used.
pub struct Slot {
    pub number: i32,
    pub offer: DeviceInfo,
    uid: OnceCell<CString>,
    device: OnceCell<Result<Device>>,
}

pub struct Roster {
    /// It has every device that could run something, whether or not `OMP_AVAILABLE_DEVICES` lets it.
    survey: Discovery,
    surveyed: Vec<Weak<Binary>>,
}

static ROSTER: Lock<Roster> = Lock::new(Roster {
    survey: Discovery { offers: Vec::new(), obstacles: Vec::new(), is_surprising: false },
    surveyed: Vec::new(),
});
static SLOTS: [OnceRef<'static, Slot>; MOST_DEVICES] = [const { OnceRef::new() }; MOST_DEVICES];
static STARTED: [OnceRef<'static, Device>; MOST_DEVICES] = [const { OnceRef::new() }; MOST_DEVICES];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static SURVEYED_EPOCH: AtomicU64 = AtomicU64::new(0);

/// What `omp_get_num_devices` gives, which is also the host's number.
#[inline]
pub fn count() -> usize {
    if SURVEYED_EPOCH.load(Ordering::Acquire) != registry::epoch() {
        catch_up();
    }
    COUNT.load(Ordering::Acquire)
}

/// Surveys the binaries that are new. Plugins are asked outside the lock, so threads may survey one twice.
#[cold]
fn catch_up() {
    let epoch = registry::epoch();
    let mut binaries = if SETTINGS.policy == Policy::Disabled { Vec::new() } else { registry::binaries() };
    binaries.retain(|binary| !ROSTER.lock().has_surveyed(binary));
    let mut survey = Discovery::default();
    binaries.iter().for_each(|binary| survey.absorb(Discovery::of(binary)));
    survey.obstacles.iter().for_each(|obstacle| log::debug!("{obstacle}"));
    let mut roster = ROSTER.lock();
    binaries.retain(|binary| !roster.has_surveyed(binary));
    roster.surveyed.retain(|binary| binary.strong_count() > 0);
    roster.surveyed.extend(binaries.iter().map(Arc::downgrade));
    roster.admit(survey);
    drop(roster);
    binaries.iter().for_each(|binary| discovery::announce(binary, true));
    SURVEYED_EPOCH.fetch_max(epoch, Ordering::AcqRel);
}

/// Gives numbers to all devices of all plugins, whether or not the program has an image for them.
pub fn admit_all() {
    if SETTINGS.policy != Policy::Disabled {
        count();
        let plugins = plugin::candidates().iter().filter_map(|candidate| candidate.open().ok());
        let offers = plugins.filter_map(|plugin| discovery::offers_of(plugin).ok()).flatten().collect();
        ROSTER.lock().admit(Discovery { offers, ..Discovery::default() });
    }
}

impl Roster {
    fn has_surveyed(&self, binary: &Arc<Binary>) -> bool {
        self.surveyed.iter().any(|known| known.as_ptr() == Arc::as_ptr(binary))
    }

    /// Gives numbers to the available devices that have none, accelerators first.
    fn admit(&mut self, mut survey: Discovery) {
        let known = self.survey.offers.len();
        survey.offers.sort_by_key(|offer| offer.properties.is_cpu());
        self.survey.absorb(survey);
        if self.survey.offers.len() == known {
            return;
        }
        match selection::available(&self.survey.offers) {
            Ok(offers) => {
                offers.into_iter().filter(|offer| slots().all(|slot| !slot.offer.is(offer))).for_each(add_slot)
            }
            Err(obstacle) => self.survey.note(obstacle, true),
        }
    }
}

fn add_slot(offer: &DeviceInfo) {
    let number = COUNT.load(Ordering::Relaxed);
    let Some(place) = SLOTS.get(number) else {
        return message::warning(format_args!("{} is left out: the limit is {MOST_DEVICES} devices", offer.uid()));
    };
    let slot = Slot { number: number as i32, offer: offer.clone(), uid: OnceCell::new(), device: OnceCell::new() };
    log::debug!("device {number} is {} ({}), of plugin {}", offer.properties.name, offer.uid(), offer.plugin.name);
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
        self.uid.get_or_init(|| CString::new(self.offer.uid()).unwrap_or_default())
    }

    pub fn start(&'static self) -> Result<&'static Device> {
        let device = self.device.get_or_init(|| Device::start(self, COUNT.load(Ordering::Acquire) as i32));
        let device = device.as_ref().map_err(Error::clone)?;
        if STARTED[self.number as usize].set(device).is_ok() {
            device.announce();
        }
        device.check_usable().map(|()| device)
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
        None if number == count as i64 || number == INITIAL_OR_DEFAULT => Ok(Target::Host),
        None => Err(Cause::BadDevice { number, count }.into()),
    }
}

/// The device of that number, if it has started.
#[inline(always)]
pub fn ready(number: i32) -> Option<&'static Device> {
    STARTED.get(number as usize).and_then(OnceRef::get).filter(|device| device.is_usable())
}

/// For a routine: started, but perhaps without its images.
#[inline(always)]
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
    /// For whatever looks at mappings.
    #[inline(always)]
    pub fn with_images(self) -> Result<Self> {
        if let Self::Device(device) = self {
            device.load_images()?;
        }
        Ok(self)
    }
}

/// `clause` is a construct's `device` clause.
#[inline(always)]
fn number_for(clause: i64) -> i64 {
    if clause == INITIAL_OR_DEFAULT { libomp::default_device().into() } else { clause }
}

/// A construct's device, if that has started and has every image.
#[inline(always)]
pub fn ready_for_construct(clause: i64) -> Option<&'static Device> {
    STARTED.get(number_for(clause) as usize)?.get().filter(|device| device.has_every_image())
}

/// For a construct, with every image loaded.
#[inline(always)]
pub fn for_construct(clause: i64) -> Result<Target<&'static Device>> {
    ready_for_construct(clause).map_or_else(|| prepare_for_construct(clause), |device| Ok(Target::Device(device)))
}

#[cold]
fn prepare_for_construct(clause: i64) -> Result<Target<&'static Device>> {
    let (number, is_default) = (number_for(clause), clause == INITIAL_OR_DEFAULT);
    if SETTINGS.policy == Policy::Disabled {
        return Ok(Target::Host);
    }
    if count() == 0 {
        let asks_for_host = number == INITIAL_OR_DEFAULT || number == 0 && !is_default;
        if SETTINGS.policy == Policy::Mandatory && !asks_for_host {
            return Err(Cause::NoDevice(why_no_device()).into());
        }
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if !HAS_WARNED.load(Ordering::Relaxed)
            && ROSTER.lock().survey.is_surprising
            && !HAS_WARNED.swap(true, Ordering::Relaxed)
        {
            message::warning(format_args!("target regions run on the host: {}", why_no_device()));
        }
        // Without any device, programs that name one still expect to run.
        if number >= INITIAL_OR_DEFAULT {
            return Ok(Target::Host);
        }
    }
    start(number)?.with_images()
}

fn why_no_device() -> String {
    let obstacles = ROSTER.lock().survey.obstacles.join("; ");
    if obstacles.is_empty() {
        "it has no device image; build it with -fopenmp-targets or --offload-arch".into()
    } else {
        obstacles
    }
}

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> Guard<'static, Roster> {
    ROSTER.lock()
}
