//! Which devices a program gets, and which is its default.

use super::{
    Target, device_table,
    discovery::DeviceInfo,
    plugin::Kind,
    selector::{TRAITS, select},
};
use crate::base::or_warn;
use omptarget_support::{
    message, rank,
    setting::{self, Setting},
};
use once_cell::sync::Lazy;
use std::sync::atomic::{AtomicUsize, Ordering};

fn parse(text: &str) -> Option<String> {
    select(text, &[]).map(|_| text.into())
}

/// The devices that the program may use, in the order of their numbers; or why there is none.
pub fn available(devices: &[DeviceInfo]) -> Result<Vec<&DeviceInfo>, String> {
    const NAME: &str = "OMP_AVAILABLE_DEVICES";
    static LIST: Lazy<Option<String>> =
        Lazy::new(|| or_warn(setting::read(NAME, || format!("a list of * or {TRAITS}"), parse)));
    let devices: Vec<&DeviceInfo> = devices.iter().collect();
    let Some(list) = &*LIST else { return Ok(bound(devices)) };
    let chosen: Vec<&DeviceInfo> = select(list, &devices).into_iter().flatten().map(|index| devices[index]).collect();
    if chosen.is_empty() {
        Err(format!("{NAME} selects none of the {} devices", devices.len()))
    } else {
        Ok(bound(chosen))
    }
}

/// `LIBOMPTARGET_BIND` leaves a process one device, by its rank on the node: an accelerator, if there is any.
fn bound(mut devices: Vec<&DeviceInfo>) -> Vec<&DeviceInfo> {
    static IS_WANTED: Lazy<bool> = Lazy::new(|| or_warn(setting::switch("LIBOMPTARGET_BIND")).unwrap_or(false));
    if !*IS_WANTED {
        return devices;
    }
    let best = devices.iter().map(|info| info.properties.kind).min();
    devices.retain(|info| Some(info.properties.kind) == best);
    let index = rank::find().map_or(0, |rank| rank.on_node as usize).checked_rem(devices.len());
    // A library that comes later brings no second device.
    index.filter(|_| device_table::slots().next().is_none()).map(|index| devices[index]).into_iter().collect()
}

enum DefaultDevice {
    Number,
    /// A bad value, of which libomp need not warn again.
    Ignored,
    Initial,
    Invalid,
    Traits(String),
}

const DEFAULT_DEVICE: &str = "OMP_DEFAULT_DEVICE";

fn default_device_setting() -> Setting<DefaultDevice> {
    let parse = |text: &str| match text {
        "initial" => Some(DefaultDevice::Initial),
        "invalid" => Some(DefaultDevice::Invalid),
        _ => text.parse::<u32>().ok().map(|_| DefaultDevice::Number).or_else(|| parse(text).map(DefaultDevice::Traits)),
    };
    setting::read(DEFAULT_DEVICE, || format!("initial, invalid, {TRAITS}"), parse)
}

/// libomp owns the default device and reads only a number, so other forms are turned into one before it starts.
/// Call it whenever a binary has registered, since that may bring more devices. It returns the number if that changes.
pub fn default_device_to_set() -> Option<i32> {
    /// Past every device and the host, and within what libomp takes.
    const NO_SUCH_DEVICE: usize = i32::MAX as usize;
    static SETTING: Lazy<Option<DefaultDevice>> = Lazy::new(|| {
        default_device_setting().transpose().map(|read| or_warn(read.map(Some)).unwrap_or(DefaultDevice::Ignored))
    });
    static CHOSEN: AtomicUsize = AtomicUsize::new(usize::MAX);
    let number = match &*SETTING {
        None | Some(DefaultDevice::Number) => return None,
        Some(DefaultDevice::Ignored) => 0,
        Some(DefaultDevice::Initial) => device_table::count(),
        Some(DefaultDevice::Invalid) => NO_SUCH_DEVICE,
        Some(DefaultDevice::Traits(list)) => {
            let devices: Vec<&DeviceInfo> =
                device_table::slots().take(device_table::count()).map(|slot| &slot.info).collect();
            select(list, &devices).into_iter().flatten().next().unwrap_or(NO_SUCH_DEVICE)
        }
    };
    if CHOSEN.swap(number, Ordering::Relaxed) == number {
        return None;
    }
    if number == NO_SUCH_DEVICE && matches!(*SETTING, Some(DefaultDevice::Traits(_))) {
        message::warning(format_args!("{DEFAULT_DEVICE} matches none of the {} devices", device_table::count()));
    }
    // SAFETY: the variable exists, so its entry is replaced in one store; no reader sees the list change.
    unsafe { std::env::set_var(DEFAULT_DEVICE, number.to_string()) };
    Some(number as i32)
}

/// For `LIBOMPTARGET_START_EARLY`: a GPU-aware MPI library looks for the GPU's context in `MPI_Init`. It follows
/// `default_device_to_set`, which leaves a number in the variable. A failure is reported when the device is used.
pub fn start_default_gpu() {
    let number = setting::text(DEFAULT_DEVICE).map_or(Ok(0), |text| text.parse());
    if let Ok(Ok(Target::Device(slot))) = number.map(device_table::slot)
        && slot.info.properties.kind == Kind::Gpu
    {
        drop(slot.start());
    }
}
