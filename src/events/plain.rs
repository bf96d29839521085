//! The events as plain data, for listeners that are libraries of their own.

use super::{Caller, Copying, Event, Launching, Place};
use crate::{
    devices::{Device, MemoryKind},
    error::Cause,
    mapping::{Item, MapType, Mapping, Origin, Role, Rows, Touch},
    registry,
    source::Name,
};
use omptarget_listener::{self as plain, HOST, What};
use smallvec::SmallVec;

const _: () = assert!(
    MapType::MEMBER.bits() == plain::Item::MEMBER
        && MapType::CAPTURE.bits() == plain::Item::CAPTURE
        && MapType::STRIDED.bits() == plain::Item::STRIDED
        && MapType::MAPPER_SPAN.bits() == plain::Item::MAPPER_SPAN
);

fn list<T, U>(values: &[T], convert: impl Fn(&T) -> U) -> SmallVec<[U; 16]> {
    values.iter().map(convert).collect()
}

fn name(name: Name) -> plain::Name {
    plain::Name(name.address())
}

fn item(item: &Item) -> plain::Item {
    let &Item { base, begin, size, pointer, touch, .. } = item;
    plain::Item { base, begin, size, pointer, name: name(item.name), kind: item.kind.bits(), touch }
}

fn touch(touch: &Touch) -> plain::Touch {
    plain::Touch {
        begin: touch.begin,
        size: touch.size(),
        address: touch.device(),
        item: touch.item,
        is_new: touch.role.contains(Role::STORED),
        is_leaving: touch.role.intersects(Role::FREES_STORAGE),
        is_private: touch.role.contains(Role::PRIVATE),
    }
}

pub fn mapping(mapping: &Mapping) -> plain::Mapping {
    let &Mapping { begin, end, device: address, dynamic_count, hold_count, .. } = mapping;
    let origin = match mapping.origin {
        Origin::Clause => plain::Origin::Clause,
        Origin::BasePointer => plain::Origin::BasePointer,
        Origin::Image => plain::Origin::Image,
        Origin::Association => plain::Origin::Association,
    };
    plain::Mapping { begin, size: end - begin, address, name: name(mapping.name), dynamic_count, hold_count, origin }
}

fn number(device: Option<&Device>) -> i32 {
    device.map_or(HOST, |device| device.number)
}

fn copying(copy: &Copying) -> plain::Copying {
    let place = |place: Place| plain::Place { device: number(place.device), address: place.address };
    let Rows { width, count, pitch } = copy.rows.unwrap_or(Rows { width: copy.size, count: 1, pitch: copy.size });
    let (to, from) = (place(copy.to), place(copy.from));
    plain::Copying { to, from, width, rows: count, pitch, name: name(copy.name), attaches: copy.attaches }
}

/// With the device that it names.
fn cause(cause: &Cause) -> (i32, plain::Cause<'_>) {
    let fault = |in_kernel, address: &Option<usize>, reason| plain::Cause::Device {
        in_kernel,
        fault_address: address.unwrap_or(0),
        reason,
    };
    match cause {
        &Cause::NotPresent { ref wanted, motion } => {
            (HOST, plain::Cause::NotPresent { begin: wanted.0.start, size: wanted.0.len(), motion })
        }
        Cause::Extension { wanted, mapped, mapped_name } => {
            let (begin, size, mapped_begin, mapped_size) =
                (wanted.0.start, wanted.0.len(), mapped.0.start, mapped.0.len());
            (HOST, plain::Cause::Extension { begin, size, mapped_begin, mapped_size, mapped_name: name(*mapped_name) })
        }
        &Cause::BadDevice { number, count } => (HOST, plain::Cause::BadDevice { number, count }),
        Cause::BadHostMemory(span) => (HOST, plain::Cause::BadHostMemory { begin: span.0.start, size: span.0.len() }),
        &Cause::BadFree { address, device, .. } => (device, plain::Cause::BadFree { address }),
        &Cause::PastBlock { block, block_size, offset, size } => {
            (HOST, plain::Cause::PastBlock { block, block_size, offset, size })
        }
        &Cause::FreedBlock(address) => (HOST, plain::Cause::FreedBlock { address }),
        Cause::Device { device, reason, fault_address, .. } => {
            (*device, fault(false, fault_address, reason.as_str().into()))
        }
        Cause::Kernel { device, reason, fault_address, .. } => {
            (*device, fault(true, fault_address, reason.as_str().into()))
        }
        _ => (HOST, plain::Cause::Other),
    }
}

fn with_clauses(items: &[Item], touches: &[Touch], then: &dyn Fn(plain::Clauses<'_>)) {
    let (items, touches) = (list(items, item), list(touches, touch));
    then(plain::Clauses { items: items[..].into(), touches: touches[..].into() });
}

fn with_launch(launch: &Launching<'_>, then: &dyn Fn(plain::Launching<'_>)) {
    let (kernel, teams, threads) = (name(launch.kernel), launch.geometry.teams[0], launch.geometry.threads[0]);
    with_clauses(launch.items, launch.touches, &|clauses| then(plain::Launching { kernel, teams, threads, clauses }));
}

/// Calls `hear` with the event's plain form.
pub fn lend(event: &Event<'_>, hear: &dyn Fn(&plain::Event<'_>)) {
    let send = |device: i32, caller: Caller, what: What<'_>| {
        let (site, routine) = (plain::Site(caller.site.address()), caller.routine.unwrap_or_default().into());
        hear(&plain::Event { device, caller: plain::Caller { site, routine, nowait: caller.nowait }, what });
    };
    let nobody = Caller::default();
    match *event {
        Event::DeviceStarted { device } => {
            let (plugin, name) = (device.driver.plugin.name.as_str().into(), device.properties.name.as_str().into());
            let (flags, requires) = (device.properties.flags, registry::requires());
            send(device.number, nobody, What::DeviceStarted { plugin, name, flags, requires });
        }
        Event::ImageLoaded { device, binary, image, variables } => {
            let (begin, end, variables) = (binary.range.start, binary.range.end, list(variables, mapping));
            send(
                device.number,
                nobody,
                What::ImageLoaded { begin, end, image: image.into(), variables: variables[..].into() },
            );
        }
        Event::ImageUnloaded { device, binary, variables } => {
            let (begin, end, variables) = (binary.range.start, binary.range.end, list(variables, mapping));
            send(device.number, nobody, What::ImageUnloaded { begin, end, variables: variables[..].into() });
        }
        Event::ConstructBegan { device, caller, kind, items } => {
            send(device.number, caller, What::ConstructBegan { kind, items: list(items, item)[..].into() });
        }
        Event::ConstructEnded { device, caller, kind } => send(device.number, caller, What::ConstructEnded { kind }),
        Event::Entered { device, caller, items, touches } => {
            with_clauses(items, touches, &|clauses| send(device.number, caller, What::Entered(clauses)));
        }
        Event::Released { device, caller, items, touches } => {
            with_clauses(items, touches, &|clauses| send(device.number, caller, What::Released(clauses)));
        }
        Event::Located { device, caller, items, touches } => {
            with_clauses(items, touches, &|clauses| send(device.number, caller, What::Located(clauses)));
        }
        Event::Unmapping { device, caller, touch: leaving, name: variable } => {
            send(device.number, caller, What::Unmapping { touch: touch(leaving), name: name(variable) });
        }
        Event::CopyBegan { caller, copy } => send(number(copy.device()), caller, What::CopyBegan(copying(copy))),
        Event::CopyEnded { caller, copy } => send(number(copy.device()), caller, What::CopyEnded(copying(copy))),
        Event::LaunchBegan { caller, launch } => {
            with_launch(launch, &|plain| send(launch.device.number, caller, What::LaunchBegan(plain)));
        }
        Event::LaunchEnded { caller, launch } => {
            with_launch(launch, &|plain| send(launch.device.number, caller, What::LaunchEnded(plain)));
        }
        Event::Allocating { device, caller } => send(device.number, caller, What::Allocating),
        Event::Allocated { device, caller, kind, address, size } => {
            let kind = match kind {
                MemoryKind::Device => plain::MemoryKind::Device,
                MemoryKind::Host => plain::MemoryKind::Host,
                MemoryKind::Shared => plain::MemoryKind::Shared,
            };
            send(device.number, caller, What::Allocated { kind, address, size });
        }
        Event::Freed { device, caller, address, size } => send(device.number, caller, What::Freed { address, size }),
        Event::Filled { device, caller, address, size } => send(device.number, caller, What::Filled { address, size }),
        Event::Revealed { device, caller, address } => send(device.number, caller, What::Revealed { address }),
        Event::Associated { device, caller, mapping: entry } => {
            send(device.number, caller, What::Associated(mapping(entry)))
        }
        Event::Disassociated { device, caller, mapping: entry } => {
            send(device.number, caller, What::Disassociated(mapping(entry)))
        }
        Event::Failed { caller, error } => {
            let ((device, cause), message) = (cause(&error.0.cause), error.to_string());
            send(
                device,
                caller,
                What::Failed { cause, variable: name(error.0.variable), message: message.as_str().into() },
            );
        }
        Event::Forked => send(HOST, nobody, What::Forked),
        Event::ProgramEnded => send(HOST, nobody, What::ProgramEnded),
    }
}
