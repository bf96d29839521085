//! The events as plain data, for listeners that are libraries of their own.

use super::{Caller, Copying, Event, Launching, Place};
use crate::{
    abi::decode,
    base::{error::Cause, source::Name},
    device::{Device, MemoryKind, registry},
    map::{Flags, Item, MapType, Mapping, Reference, Rows},
};
use omptarget_listener::{self as lent, EventKind, HOST};
use smallvec::SmallVec;

const _: () = assert!(
    MapType::MEMBER.bits() as u64 == lent::Item::MEMBER
        && MapType::CAPTURE.bits() as u64 == lent::Item::CAPTURE
        && MapType::MAPPER_SPAN.bits() as u64 == lent::Item::MAPPER_SPAN
);

fn list<T, U>(values: &[T], convert: impl Fn(&T) -> U) -> SmallVec<[U; 16]> {
    values.iter().map(convert).collect()
}

fn name(name: Name) -> lent::Name {
    lent::Name(name.address())
}

fn item(item: &Item) -> lent::Item {
    lent::Item { base: item.base, name: name(item.name), kind: item.kind.bits().into(), reference: item.reference }
}

fn reference(reference: &Reference) -> lent::Reference {
    lent::Reference {
        begin: reference.begin,
        size: reference.size(),
        address: reference.device(),
        item: reference.item,
        is_new: reference.flags.contains(Flags::STORED),
        is_private: reference.flags.contains(Flags::PRIVATE),
        is_descriptor: false,
    }
}

fn variable(mapping: &Mapping) -> lent::Variable {
    let &Mapping { begin, end, device: address, .. } = mapping;
    lent::Variable { begin, size: end - begin, address, name: name(mapping.name) }
}

fn number(device: Option<&Device>) -> i32 {
    device.map_or(HOST, |device| device.number)
}

fn copying(copy: &Copying) -> lent::Transfer {
    let place = |place: Place| lent::DeviceAddress { device: number(place.device), address: place.address };
    let Rows { width, count, pitch } = copy.rows.unwrap_or(Rows { width: copy.size, count: 1, pitch: copy.size });
    let (to, from) = (place(copy.to), place(copy.from));
    lent::Transfer { to, from, width, rows: count, pitch, name: name(copy.name), attaches: copy.attaches }
}

fn cause(cause: &Cause) -> lent::Cause<'_> {
    match cause {
        Cause::NotPresent { wanted, .. } => lent::Cause::NotPresent { begin: wanted.0.start, size: wanted.0.len() },
        Cause::Extension { wanted, mapped, .. } => {
            lent::Cause::Extension { size: wanted.0.len(), mapped_begin: mapped.0.start, mapped_size: mapped.0.len() }
        }
        Cause::BadDevice { .. } => lent::Cause::BadDevice,
        Cause::BadHostMemory(span) => lent::Cause::BadHostMemory { begin: span.0.start },
        &Cause::BadFree { address, .. } => lent::Cause::BadFree { address },
        &Cause::PastBlock { block, .. } => lent::Cause::PastBlock { block },
        &Cause::FreedBlock(address) => lent::Cause::FreedBlock { address },
        Cause::Device { reason, fault_address, .. } | Cause::Kernel { reason, fault_address, .. } => {
            lent::Cause::Device {
                in_kernel: matches!(cause, Cause::Kernel { .. }),
                fault_address: fault_address.unwrap_or(0),
                reason: reason.as_str().into(),
            }
        }
        _ => lent::Cause::Other,
    }
}

fn with_clauses(items: &[Item], references: &[Reference], then: &dyn Fn(lent::Clauses<'_>)) {
    let (mut lent_items, mut lent_touches) = (list(items, item), list(references, reference));
    for (index, descriptor) in items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::DESCRIPTOR)) {
        // The item before a descriptor is its data, which listeners know as a pointee.
        if let Some(data) = index.checked_sub(1) {
            lent_items[data].kind |= u64::from(MapType::POINTEE.bits());
        }
        let reference = &mut lent_touches[descriptor.reference as usize];
        reference.is_descriptor |= reference.size == descriptor.size;
    }
    then(lent::Clauses { items: lent_items[..].into(), references: lent_touches[..].into() });
}

fn with_launch(launch: &Launching<'_>, then: &dyn Fn(lent::KernelLaunch<'_>)) {
    let kernel = name(launch.kernel);
    with_clauses(launch.items, launch.references, &|clauses| then(lent::KernelLaunch { kernel, clauses }));
}

/// Calls `hear` with the event's plain form, if it has one.
pub fn lend(event: &Event<'_>, hear: &dyn Fn(&lent::Event<'_>)) {
    let send = |device: i32, caller: Caller, what: EventKind<'_>| {
        let (site, routine) = (lent::Site(caller.site.address()), caller.routine.unwrap_or_default().into());
        hear(&lent::Event { device, caller: lent::Caller { site, routine }, kind: what });
    };
    let nobody = Caller::default();
    match *event {
        Event::DeviceStarted { device } => {
            let (flags, requires) = (device.properties.flags, registry::requires());
            send(device.number, nobody, EventKind::DeviceStarted { flags, requires });
        }
        Event::ImageLoaded { device, variables, .. } => {
            send(device.number, nobody, EventKind::ImageLoaded(list(variables, variable)[..].into()));
        }
        Event::ImageUnloaded { device, variables, .. } => {
            send(device.number, nobody, EventKind::ImageUnloaded(list(variables, variable)[..].into()));
        }
        Event::ConstructBegan { device, caller, kind, items } => {
            send(device.number, caller, EventKind::ConstructBegan(kind));
            let is_present = |address| device.table.view().lookup(address).is_some();
            for (fault, variable) in decode::miscompiled(kind, items, is_present) {
                send(device.number, caller, EventKind::Miscompiled { fault, variable: name(variable) });
            }
        }
        Event::ConstructEnded { device, caller, kind } => send(device.number, caller, EventKind::ConstructEnded(kind)),
        Event::Entered { device, caller, items, references } => {
            with_clauses(items, references, &|clauses| send(device.number, caller, EventKind::Entered(clauses)));
        }
        Event::Unmapping { device, caller, reference, .. } => {
            send(device.number, caller, EventKind::Unmapping { address: reference.device() });
        }
        Event::CopyBegan { caller, copy } => send(number(copy.device()), caller, EventKind::CopyBegan(copying(copy))),
        Event::CopyEnded { caller, copy } => send(number(copy.device()), caller, EventKind::CopyEnded(copying(copy))),
        Event::LaunchBegan { caller, launch } => {
            with_launch(launch, &|lent| send(launch.device.number, caller, EventKind::LaunchBegan(lent)));
        }
        Event::LaunchEnded { caller, launch } => {
            with_launch(launch, &|lent| send(launch.device.number, caller, EventKind::LaunchEnded(lent)));
        }
        Event::Allocating { device, caller } => send(device.number, caller, EventKind::Allocating),
        Event::Allocated { device, caller, kind, address, size } => {
            let is_host_accessible = !matches!(kind, MemoryKind::Device);
            send(device.number, caller, EventKind::Allocated { address, size, is_host_accessible });
        }
        Event::Freed { device, caller, address } => send(device.number, caller, EventKind::Freed { address }),
        Event::Filled { device, caller, address, size } => {
            send(device.number, caller, EventKind::Filled { address, size })
        }
        Event::Revealed { device, caller, address } => {
            send(device.number, caller, EventKind::AddressQueried { address })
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
