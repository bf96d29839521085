//! Converts events to the C layouts that listener libraries get.

use super::{Caller, Copying, Event, Launching, Place};
use crate::{
    base::{error::Cause, source::Name},
    map::{Flags, Item, MapType, Mapping, Reference, Rows},
};
use omptarget_listener::{self as api, EventKind, HOST};
use smallvec::SmallVec;

const _: () = assert!(
    MapType::MEMBER.bits() as u64 == api::Item::MEMBER
        && MapType::CAPTURE.bits() as u64 == api::Item::CAPTURE
        && MapType::MAPPER_SPAN.bits() as u64 == api::Item::MAPPER_SPAN
);

fn list<T, U>(values: &[T], convert: impl Fn(&T) -> U) -> SmallVec<[U; 16]> {
    values.iter().map(convert).collect()
}

fn name(name: Name) -> api::Name {
    api::Name(name.address())
}

fn item(item: &Item) -> api::Item {
    api::Item { base: item.base, name: name(item.name), kind: item.kind.bits().into(), reference: item.reference }
}

fn reference(reference: &Reference) -> api::Reference {
    api::Reference {
        begin: reference.begin,
        size: reference.size(),
        address: reference.device(),
        item: reference.item,
        is_new: reference.flags.contains(Flags::STORED),
        is_private: reference.flags.contains(Flags::PRIVATE),
        is_descriptor: false,
    }
}

fn variable(mapping: &Mapping) -> api::Variable {
    let &Mapping { begin, end, device: address, .. } = mapping;
    api::Variable { begin, size: end - begin, address, name: name(mapping.name) }
}

fn copying(copy: &Copying) -> api::Transfer {
    let place = |place: Place| api::DeviceAddress { device: place.device.unwrap_or(HOST), address: place.address };
    let Rows { width, count, pitch } = copy.rows.unwrap_or(Rows { width: copy.size, count: 1, pitch: copy.size });
    let (to, from) = (place(copy.to), place(copy.from));
    api::Transfer { to, from, width, rows: count, pitch, name: name(copy.name), attaches: copy.attaches }
}

fn cause(cause: &Cause) -> api::Cause<'_> {
    match cause {
        Cause::NotPresent { wanted, .. } => api::Cause::NotPresent { begin: wanted.0.start, size: wanted.0.len() },
        Cause::Extension { wanted, mapped, .. } => {
            api::Cause::Extension { size: wanted.0.len(), mapped_begin: mapped.0.start, mapped_size: mapped.0.len() }
        }
        Cause::BadDevice { .. } => api::Cause::BadDevice,
        Cause::BadHostMemory(span) => api::Cause::BadHostMemory { begin: span.0.start },
        &Cause::BadFree { address, .. } => api::Cause::BadFree { address },
        &Cause::PastBlock { block, .. } => api::Cause::PastBlock { block },
        &Cause::FreedBlock(address) => api::Cause::FreedBlock { address },
        Cause::Device { reason, fault_address, .. } | Cause::Kernel { reason, fault_address, .. } => {
            api::Cause::Device {
                in_kernel: matches!(cause, Cause::Kernel { .. }),
                fault_address: fault_address.unwrap_or(0),
                reason: reason.as_str().into(),
            }
        }
        _ => api::Cause::Other,
    }
}

fn with_clauses(items: &[Item], references: &[Reference], then: &dyn Fn(api::Clauses<'_>)) {
    let (mut api_items, mut api_references) = (list(items, item), list(references, reference));
    for (index, descriptor) in items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::DESCRIPTOR)) {
        // The item before a descriptor is its data, which listeners know as a pointee.
        if let Some(data) = index.checked_sub(1) {
            api_items[data].kind |= u64::from(MapType::POINTEE.bits());
        }
        let reference = &mut api_references[descriptor.reference as usize];
        reference.is_descriptor |= reference.size == descriptor.size;
    }
    then(api::Clauses { items: api_items[..].into(), references: api_references[..].into() });
}

fn with_launch(launch: &Launching<'_>, then: &dyn Fn(api::KernelLaunch<'_>)) {
    let kernel = name(launch.kernel);
    with_clauses(launch.items, launch.references, &|clauses| then(api::KernelLaunch { kernel, clauses }));
}

/// Calls `deliver` with the converted event, unless listeners do not get that kind.
pub fn with_event(event: &Event<'_>, deliver: &dyn Fn(&api::Event<'_>)) {
    let send = |device: i32, caller: Caller, kind: EventKind<'_>| {
        let (site, routine) = (api::Site(caller.site.address()), caller.routine.unwrap_or_default().into());
        deliver(&api::Event { device, caller: api::Caller { site, routine }, kind });
    };
    let nobody = Caller::default();
    match *event {
        Event::DeviceStarted { device, flags, requires } => {
            send(device, nobody, EventKind::DeviceStarted { flags, requires })
        }
        Event::ImageLoaded { device, variables, .. } => {
            send(device, nobody, EventKind::ImageLoaded(list(variables, variable)[..].into()));
        }
        Event::ImageUnloaded { device, variables, .. } => {
            send(device, nobody, EventKind::ImageUnloaded(list(variables, variable)[..].into()));
        }
        Event::ConstructBegan { device, caller, kind, .. } => send(device, caller, EventKind::ConstructBegan(kind)),
        Event::Miscompiled { device, caller, fault, variable } => {
            send(device, caller, EventKind::Miscompiled { fault, variable: name(variable) })
        }
        Event::ConstructEnded { device, caller, kind } => send(device, caller, EventKind::ConstructEnded(kind)),
        Event::Entered { device, caller, items, references } => {
            with_clauses(items, references, &|clauses| send(device, caller, EventKind::Entered(clauses)));
        }
        Event::Unmapping { device, caller, reference, .. } => {
            send(device, caller, EventKind::Unmapping { address: reference.device() });
        }
        Event::CopyBegan { caller, copy } => {
            send(copy.device().unwrap_or(HOST), caller, EventKind::CopyBegan(copying(copy)))
        }
        Event::CopyEnded { caller, copy } => {
            send(copy.device().unwrap_or(HOST), caller, EventKind::CopyEnded(copying(copy)))
        }
        Event::LaunchBegan { caller, launch } => {
            with_launch(launch, &|converted| send(launch.device, caller, EventKind::LaunchBegan(converted)));
        }
        Event::LaunchEnded { caller, launch } => {
            with_launch(launch, &|converted| send(launch.device, caller, EventKind::LaunchEnded(converted)));
        }
        Event::Allocating { device, caller } => send(device, caller, EventKind::Allocating),
        Event::Allocated { device, caller, is_host_accessible, address, size } => {
            send(device, caller, EventKind::Allocated { address, size, is_host_accessible });
        }
        Event::Freed { device, caller, address } => send(device, caller, EventKind::Freed { address }),
        Event::Filled { device, caller, address, size } => send(device, caller, EventKind::Filled { address, size }),
        Event::AddressQueried { device, caller, address } => {
            send(device, caller, EventKind::AddressQueried { address })
        }
        Event::Failed { caller, error } => {
            let (cause, variable, message) = (cause(&error.0.cause), name(error.0.variable), error.to_string());
            send(HOST, caller, EventKind::Failed { cause, variable, message: message.as_str().into() });
        }
        Event::Forked => send(HOST, nobody, EventKind::Forked),
        Event::ProgramEnded => send(HOST, nobody, EventKind::ProgramEnded),
        Event::Released { .. } | Event::Located { .. } | Event::Associated { .. } | Event::Disassociated { .. } => {}
    }
}
