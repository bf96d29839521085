//! `LIBOMPTARGET_INFO`: a log of mappings, copies and launches, in the phrases of LLVM's.

use super::{Copying, Event};
use crate::{
    config::or_warn,
    devices::{Device, roster},
    mapping::{INFINITE, Item, Mapping, Role, Touch},
    plugin,
    source::Name,
};
use omptarget_support::{info, message::device_info, setting};
use std::sync::atomic::{AtomicU32, Ordering};

static FLAGS: AtomicU32 = AtomicU32::new(0);

pub fn flags() -> u32 {
    FLAGS.load(Ordering::Relaxed)
}

pub fn set_flags(bits: u32) {
    FLAGS.store(bits, Ordering::Relaxed);
    plugin::loaded().for_each(|plugin| plugin.set_info_flags(bits));
    if bits != 0 {
        super::activate();
    }
}

pub fn start() {
    let parse = |text: &str| if text == "-1" { Some(u32::MAX) } else { setting::parse_number(text)?.try_into().ok() };
    or_warn(setting::read("LIBOMPTARGET_INFO", || "a sum of bits, or -1 for all".into(), parse))
        .into_iter()
        .for_each(set_flags);
}

fn name(name: Name) -> String {
    name.expression().unwrap_or_else(|| "unknown".into())
}

pub fn listen(event: &Event<'_>) {
    let wants = |bit| flags() & bit != 0;
    match *event {
        Event::Entered { device, items, touches, .. } if wants(info::MAPPING_CHANGED) => {
            touches.iter().filter(|touch| touch.role.contains(Role::CREATED)).for_each(|touch| {
                let Item { name, .. } = items[touch.item as usize];
                entry("Creating new", device, touch, name);
            });
        }
        Event::Unmapping { device, touch, name, .. }
            if wants(info::MAPPING_CHANGED) && touch.role.contains(Role::LEAVING) =>
        {
            entry("Removing", device, touch, name);
        }
        Event::CopyBegan { copy, .. } if wants(info::COPIES) => copying(copy),
        _ => {}
    }
}

fn entry(action: &str, device: &Device, touch: &Touch, variable: Name) {
    let (host, target, size, name) = (touch.begin, touch.device(), touch.size(), name(variable));
    device_info(
        device.number,
        format_args!(
            "{action} map entry with HstPtrBegin={host:#018x}, TgtPtrBegin={target:#018x}, Size={size}, Name={name}"
        ),
    );
}

fn copying(copy: &Copying) {
    let (to, from, size, name) = (copy.to.address, copy.from.address, copy.size, name(copy.name));
    let (device, way) = match (copy.from.device, copy.to.device) {
        (None, Some(device)) => (device, format!("host to device, HstPtr={from:#018x}, TgtPtr={to:#018x}")),
        (Some(device), None) => (device, format!("device to host, TgtPtr={from:#018x}, HstPtr={to:#018x}")),
        _ => return,
    };
    device_info(device.number, format_args!("Copying data from {way}, Size={size}, Name={name}"));
}

pub fn dump_tables() {
    let count = |count: u32| if count == INFINITE { "INF".into() } else { count.to_string() };
    for device in roster::started() {
        device_info(device.number, "OpenMP Host-Device pointer mappings:");
        device_info(
            device.number,
            "Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration",
        );
        let mappings = device.table.view().all();
        for Mapping { begin, end, device: target, dynamic_count, hold_count, name: variable, .. } in mappings {
            let (size, dynamic, hold) = (end - begin, count(dynamic_count), count(hold_count));
            device_info(
                device.number,
                format_args!("{begin:#018x} {target:#018x} {size:<8} {dynamic:<11} {hold:<12} {}", name(variable)),
            );
        }
    }
}
