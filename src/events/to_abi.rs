//! Converts events to the C layouts that listener libraries get.

use super::{Caller, Copying, Event, Place};
use crate::{
    base::{Cause, Name},
    map::{Flags, Item, MapType, Mapping, Reference, Rows},
};
use omptarget_listener::{self as api, EventKind as Kind, HOST};
use smallvec::SmallVec;

const _: () = assert!(
    MapType::MEMBER.bits() as u64 == api::Item::MEMBER
        && MapType::CAPTURE.bits() as u64 == api::Item::CAPTURE
        && MapType::MAPPER_SPAN.bits() as u64 == api::Item::MAPPER_SPAN
);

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

#[inline(never)]
fn with_clauses(items: &[Item], references: &[Reference], then: &dyn Fn(api::Clauses<'_>)) {
    // They are filled in place, since moving them costs more than most constructs' conversion.
    let (mut api_items, mut api_references) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 16]>::new());
    items.iter().for_each(|it| api_items.push(item(it)));
    references.iter().for_each(|it| api_references.push(reference(it)));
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

/// Gives the listeners the converted event, unless they do not get that kind.
pub fn send(event: &Event<'_>, listeners: &[api::Callback]) {
    let send = |device: i32, caller: Caller, kind: Kind<'_>| {
        let (site, routine) = (api::Site(caller.site.address()), caller.routine.unwrap_or_default().into());
        let event = api::Event { device, caller: api::Caller { site, routine, is_deferred: caller.nowait }, kind };
        listeners.iter().for_each(|hear| hear(&event));
    };
    let unknown = Caller::default();
    let convert = |mappings: &[Mapping]| Vec::from_iter(mappings.iter().map(variable));
    let (device, caller, kind) = match *event {
        Event::DeviceStarted { device, flags, requires } => (device, unknown, Kind::DeviceStarted { flags, requires }),
        Event::ImageLoaded { device, variables, .. } => {
            return send(device, unknown, Kind::ImageLoaded(convert(variables)[..].into()));
        }
        Event::ImageUnloaded { device, variables, .. } => {
            return send(device, unknown, Kind::ImageUnloaded(convert(variables)[..].into()));
        }
        Event::ConstructBegan { device, caller, kind, .. } => (device, caller, Kind::ConstructBegan(kind)),
        Event::Miscompiled { device, caller, fault, variable } => {
            (device, caller, Kind::Miscompiled { fault, variable: name(variable) })
        }
        Event::ConstructEnded { device, caller, kind } => (device, caller, Kind::ConstructEnded(kind)),
        Event::Waited { device, caller, cause, variable } => (
            device,
            caller,
            cause.map_or(Kind::WaitedNeedlessly, |cause| Kind::Waited { cause, variable: name(variable) }),
        ),
        Event::Entered { device, caller, items, references } => {
            return with_clauses(items, references, &|clauses| send(device, caller, Kind::Entered(clauses)));
        }
        Event::Unmapping { device, caller, reference: it, .. } => {
            (device, caller, Kind::Unmapping { address: it.device() })
        }
        Event::CopyBegan { caller, copy } => (copy.device().unwrap_or(HOST), caller, Kind::CopyBegan(copying(copy))),
        Event::CopyEnded { caller, copy } => (copy.device().unwrap_or(HOST), caller, Kind::CopyEnded(copying(copy))),
        Event::LaunchBegan { caller, launch } | Event::LaunchEnded { caller, launch } => {
            return with_clauses(launch.items, launch.references, &|clauses| {
                let kind = if let Event::LaunchBegan { .. } = event { Kind::LaunchBegan } else { Kind::LaunchEnded };
                send(launch.device, caller, kind(api::KernelLaunch { kernel: name(launch.kernel), clauses }))
            });
        }
        Event::Allocating { device, caller } => (device, caller, Kind::Allocating),
        Event::Allocated { device, caller, is_host_accessible, address, size } => {
            (device, caller, Kind::Allocated { address, size, is_host_accessible })
        }
        Event::Freed { device, caller, address } => (device, caller, Kind::Freed { address }),
        Event::Filled { device, caller, address, size } => (device, caller, Kind::Filled { address, size }),
        Event::AddressQueried { device, caller, address } => (device, caller, Kind::AddressQueried { address }),
        Event::Failed { caller, error } => {
            let (cause, variable, message) = (cause(&error.0.cause), name(error.0.variable), error.to_string());
            return send(HOST, caller, Kind::Failed { cause, variable, message: message.as_str().into() });
        }
        Event::Forked => (HOST, unknown, Kind::Forked),
        Event::ProgramEnded => (HOST, unknown, Kind::ProgramEnded),
        Event::Released { .. } | Event::Located { .. } | Event::Associated { .. } | Event::Disassociated { .. } => {
            return;
        }
    };
    send(device, caller, kind);
}
