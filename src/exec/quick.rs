//! Constructs whose items are all plain: one pass over the compiler's arrays, and short copies under the table's lock.
//!
//! The general protocol does the same in several passes, each of which costs about as much as all of this.
//! `item` gives each item in turn, or `None` for one that is not plain.

use crate::{
    error::Result,
    host_memory,
    mapping::{Block, Item, MapType, Plan, Role, Table, Touch, View},
};
use omptarget_ffi::{TGT_TO_DEVICE, TGT_TO_HOST};

/// A device, as a plain construct sees it.
pub trait PlainDevice {
    /// How many bytes can be copied under the table's lock.
    fn room(&self) -> usize;
    /// Storage for a new mapping, if it is at hand.
    fn store(&mut self, item: &Item) -> Option<(usize, Block)>;
    /// Frees the storage of the touches, the first aside, that have the role.
    fn free(&mut self, touches: &[Touch], role: Role);
    fn list_copy(&mut self, direction: u32, host: usize, device: usize, size: usize);
    /// Makes the listed copies and waits for them; or with `None` forgets them.
    fn copy_listed(&mut self, direction: Option<u32>) -> Result<()>;
    /// Writes the plan's patches and waits for them.
    fn patch(&mut self, plan: &Plan) -> Result<()>;
}

pub trait PlainKernel<D> {
    fn add_argument(&mut self, value: usize);
    /// Launches the kernel and waits for it.
    fn run(&mut self, device: &mut D) -> Result<()>;
}

pub enum Outcome {
    Done,
    /// Nothing has happened.
    Declined,
    /// The kernel has ended with this result. The caller decodes the items, has the plan `adopt` them, and leaves by
    /// the general protocol.
    Unfinished(Result<()>),
}

#[inline(always)]
pub fn launch<D: PlainDevice>(
    table: &Table,
    plan: &mut Plan,
    count: usize,
    item: impl Fn(usize) -> Option<Item>,
    device: &mut D,
    kernel: &mut impl PlainKernel<D>,
) -> Result<Outcome> {
    let mut view = table.view();
    if !enter(
        plan,
        &mut view,
        count,
        &item,
        device,
        #[inline(always)]
        |value| kernel.add_argument(value),
    )? {
        return Ok(Outcome::Declined);
    }
    view.release();
    let outcome = match kernel.run(device) {
        Ok(()) if plan.release_present(&mut view) => match plan.touches.len() {
            1 => return Ok(Outcome::Done),
            _ => remove_created(plan, &mut view, device),
        },
        ended => Ok(Outcome::Unfinished(ended)),
    };
    if let Ok(Outcome::Unfinished(_)) = outcome {
        plan.leave_plain(&mut view);
    }
    outcome
}

/// Gives false, like the two below, if it has declined.
#[inline(always)]
pub fn enter_data(
    table: &Table,
    plan: &mut Plan,
    count: usize,
    item: impl Fn(usize) -> Option<Item>,
    device: &mut impl PlainDevice,
) -> Result<bool> {
    let mut view = table.view();
    let has_entered = enter(plan, &mut view, count, &item, device, |_| {})?;
    if has_entered {
        plan.unpin_plain(&mut view);
    }
    Ok(has_entered)
}

#[inline(always)]
pub fn exit_data(
    table: &Table,
    plan: &mut Plan,
    count: usize,
    item: impl Fn(usize) -> Option<Item>,
    device: &mut impl PlainDevice,
) -> Result<bool> {
    plan.begin_plain();
    let (mut view, mut room) = (table.view(), device.room());
    let may_park = room != 0;
    for index in 0..count {
        let located = item(index).and_then(
            #[inline(always)]
            |item| {
                host_memory::prefetch(item.begin, item.size);
                Some((item, plan.locate_plain(&mut view, &item, &mut room)?))
            },
        );
        match located {
            Some((item, Some(address))) => device.list_copy(TGT_TO_HOST, item.begin, address, item.size),
            Some((_, None)) => {}
            None => return device.copy_listed(None).map(|()| false),
        }
    }
    let copied = device.copy_listed(Some(TGT_TO_HOST));
    plan.release_located(&mut view, may_park);
    free_leaving(plan, &mut view, device);
    copied.map(|()| true)
}

#[inline(always)]
pub fn update(
    table: &Table,
    plan: &mut Plan,
    count: usize,
    item: impl Fn(usize) -> Option<Item>,
    device: &mut impl PlainDevice,
) -> Result<bool> {
    let (mut view, mut room, mut direction) = (table.view(), device.room(), None);
    for index in 0..count {
        let moved = item(index).and_then(
            #[inline(always)]
            |item| {
                let way = match item.kind & (MapType::TO | MapType::FROM | MapType::LITERAL) {
                    MapType::TO => TGT_TO_DEVICE,
                    MapType::FROM => TGT_TO_HOST,
                    kind => return (kind.is_empty() && !item.kind.contains(MapType::PRESENT)).then_some(()),
                };
                room = room.checked_sub(item.size).filter(|_| *direction.get_or_insert(way) == way)?;
                device.list_copy(way, item.begin, plan.address_to_update(&mut view, &item)?, item.size);
                Some(())
            },
        );
        if moved.is_none() {
            return device.copy_listed(None).map(|()| false);
        }
    }
    device.copy_listed(direction).map(|()| true)
}

#[inline(always)]
fn enter(
    plan: &mut Plan,
    view: &mut View<'_>,
    count: usize,
    item: &impl Fn(usize) -> Option<Item>,
    device: &mut impl PlainDevice,
    mut add_argument: impl FnMut(usize),
) -> Result<bool> {
    plan.begin_plain();
    let (mut kinds, mut room) = (MapType::empty(), device.room());
    for index in 0..count {
        let Some(next) = item(index) else { return decline(plan, view, device) };
        let mut shift = 0;
        if !next.kind.intersects(MapType::LITERAL | MapType::ATTACH) {
            // The copy lets the item stay in registers unless the call is made.
            let claimed =
                plan.claim_again(view, &next).or_else(|| claim(plan, view, &{ next }, index, &mut room, device));
            let Some(claimed) = claimed else { return decline(plan, view, device) };
            shift = claimed;
        }
        kinds |= next.kind;
        if next.kind.contains(MapType::ARGUMENT) {
            add_argument(next.base.wrapping_add(shift));
        }
    }
    if plan.touches.len() == 1 {
        return Ok(true);
    }
    let attaches = kinds.contains(MapType::ATTACH);
    if attaches && !find_attachments(plan, view, count, item) {
        return decline(plan, view, device);
    }
    let mut copied = device.copy_listed(Some(TGT_TO_DEVICE));
    if attaches && copied.is_ok() && plan.record_attachments(view) {
        copied = device.patch(plan);
    }
    match copied {
        Ok(()) => Ok(true),
        Err(error) => decline(plan, view, device).and(Err(error)),
    }
}

/// Apart, so that the loop over data that is present keeps its registers.
#[inline(never)]
fn claim(
    plan: &mut Plan,
    view: &mut View<'_>,
    item: &Item,
    index: usize,
    room: &mut usize,
    device: &mut impl PlainDevice,
) -> Option<usize> {
    let created = plan.touches.len();
    host_memory::prefetch(item.begin, item.size);
    let shift = plan.claim_plain(view, item, index, room, || device.store(item))?;
    if plan.touches.len() > created && item.kind.contains(MapType::TO) {
        device.list_copy(TGT_TO_DEVICE, item.begin, item.begin.wrapping_add(shift), item.size);
    }
    Some(shift)
}

#[inline(never)]
fn find_attachments(plan: &mut Plan, view: &mut View<'_>, count: usize, item: &impl Fn(usize) -> Option<Item>) -> bool {
    for index in 0..count {
        if item(index)
            .is_some_and(|item| item.kind.contains(MapType::ATTACH) && plan.find_attachment(view, &item).is_none())
        {
            return false;
        }
    }
    true
}

#[inline(never)]
fn remove_created(plan: &mut Plan, view: &mut View<'_>, device: &mut impl PlainDevice) -> Result<Outcome> {
    let is_done = plan.release_created(
        view,
        #[inline(always)]
        |touch| {
            if touch.role.contains(Role::COPIED_BACK) {
                device.list_copy(TGT_TO_HOST, touch.begin, touch.device(), touch.size());
            }
        },
    );
    let copied = device.copy_listed(Some(TGT_TO_HOST));
    free_leaving(plan, view, device);
    if is_done { copied.map(|()| Outcome::Done) } else { Ok(Outcome::Unfinished(copied)) }
}

#[inline(always)]
fn free_leaving(plan: &Plan, view: &mut View<'_>, device: &mut impl PlainDevice) {
    view.release();
    if plan.roles.contains(Role::LEAVING) {
        device.free(&plan.touches, Role::LEAVING);
    }
}

#[cold]
#[inline(never)]
fn decline(plan: &mut Plan, view: &mut View<'_>, device: &mut impl PlainDevice) -> Result<bool> {
    plan.leave_plain(view);
    plan.undo_claim(view);
    view.release();
    device.free(&plan.touches, Role::STORED);
    device.copy_listed(None).map(|()| false)
}
