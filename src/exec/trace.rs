//! A construct's work while a sink is active: each transfer and kernel runs alone, between two events.

use super::protocol::Step;
use crate::{
    base::Result,
    device::{
        Device, Geometry, Kernel,
        transfer::{Mover, check_host_range},
    },
    events::{self, Caller, Copying, Event, Launching, Place},
    map::{Flags, Item, Items, Plan, Reference, Rows, StridedTransfer, Transfer},
};
use omptarget_ffi::TGT_TO_DEVICE;

#[cold]
pub fn step(device: &'static Device, caller: Caller, step: Step, plan: &Plan, items: &[Item]) {
    let (device, references) = (device.number(), &plan.references);
    match step {
        Step::Entered => events::emit(|| Event::Entered { device, caller, items, references }),
        Step::Released => events::emit(|| Event::Released { device, items, references }),
        Step::Located => events::emit(|| Event::Located { device, items, references }),
        Step::Freeing => {
            for reference in references.iter().rev().filter(|it| it.flags.intersects(Flags::FREES_STORAGE)) {
                let name = items[reference.item as usize].name;
                events::emit(|| Event::Unmapping { device, caller, reference, name });
            }
        }
    }
}

#[cold]
pub fn transfers(mover: &mut Mover<'_>, caller: Caller, direction: u32, plan: &Plan, items: &dyn Items) -> Result<()> {
    let mut one = |transfer: &Transfer, rows: Option<Rows>, attaches: bool| {
        // An attachment writes the pointer, which lies in another mapping than the item.
        let holder = || mover.device.table().view().lookup(plan.references[transfer.reference as usize].begin);
        let pointer = attaches.then(holder).flatten().map(|mapping| mapping.name).filter(|name| name.address() != 0);
        let name = pointer.unwrap_or(items.get(transfer.item as usize).name);
        let host = Place { device: None, address: transfer.host };
        let device = Place { device: Some(mover.device.number()), address: transfer.device };
        let (to, from) = if direction == TGT_TO_DEVICE { (device, host) } else { (host, device) };
        let size = rows.map_or(transfer.size, |rows| rows.count * rows.width);
        let copy = Copying { to, from, size, rows, name, attaches };
        let moved = check_host_range(transfer.host, transfer.size).and_then(|()| {
            copying(caller, &copy, || match rows {
                Some(rows) => mover.rows(direction, transfer.host, transfer.device, rows, rows.pitch).and(mover.wait()),
                None => mover.copy(direction, transfer.host, transfer.device, transfer.size).and(mover.wait()),
            })
        });
        moved.map_err(|error| error.about(name))
    };
    let (whole, patches, strided) = match direction {
        TGT_TO_DEVICE => (&plan.uploads, &plan.patches[..], &plan.strided_uploads),
        _ => (&plan.downloads, &[][..], &plan.strided_downloads),
    };
    whole.iter().try_for_each(|transfer| one(transfer, None, false))?;
    for patch in patches {
        let (host, size) = (&raw const patch.value as usize, size_of::<usize>());
        one(&Transfer { host, device: patch.device, size, item: patch.item, reference: patch.reference }, None, true)?;
    }
    strided.iter().try_for_each(|StridedTransfer(span, rows)| one(span, Some(*rows), false))
}

/// `work` makes the copy and waits for it.
pub fn copying(caller: Caller, copy: &Copying, work: impl FnOnce() -> Result<()>) -> Result<()> {
    events::emit(|| Event::CopyBegan { caller, copy });
    work().inspect(|()| events::emit(|| Event::CopyEnded { caller, copy }))
}

#[cold]
pub fn launch(
    mover: &mut Mover<'_>,
    caller: Caller,
    kernel: &Kernel,
    geometry: &Geometry,
    references: &[Reference],
    items: &[Item],
    queue: &mut dyn FnMut(&mut Mover<'_>) -> Result<()>,
) -> Result<()> {
    let launch = &Launching {
        device: mover.device.number(),
        kernel: kernel.name,
        teams: geometry.requested_teams(),
        items,
        references,
    };
    events::emit(|| Event::LaunchBegan { caller, launch });
    queue(mover).and(mover.wait()).inspect(|()| events::emit(|| Event::LaunchEnded { caller, launch }))
}
