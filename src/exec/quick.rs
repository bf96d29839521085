//! A launch whose items are all plain: one pass over the compiler's arrays before the kernel, and one after.
//!
//! The general protocol does the same in several passes, each of which costs about as much as all of this.

use crate::{
    error::Result,
    mapping::{Block, Item, MapType, Plan, Role, Table, Touch, View},
};
use omptarget_ffi::{TGT_TO_DEVICE, TGT_TO_HOST};

/// A device, as a plain launch sees it.
pub trait PlainDevice {
    /// How many bytes of new mappings can be filled under the table's lock.
    fn room(&self) -> usize;
    /// Storage for a new mapping, if it is at hand.
    fn store(&mut self, item: &Item) -> Option<(usize, Block)>;
    /// Frees the storage of the touches that have the role.
    fn free(&mut self, touches: &[Touch], role: Role);
    fn list_copy(&mut self, direction: u32, host: usize, device: usize, size: usize);
    /// Makes the listed copies and waits for them; or with `None` forgets them.
    fn copy_listed(&mut self, direction: Option<u32>) -> Result<()>;
    fn add_argument(&mut self, value: usize);
    /// Launches the kernel and waits for it.
    fn run(&mut self) -> Result<()>;
}

pub enum Outcome {
    Done,
    /// Nothing has happened.
    Declined,
    /// The kernel has ended with this result. The caller decodes the items, has the plan `adopt` them, and leaves by the
    /// general protocol.
    Unfinished(Result<()>),
}

/// `item` gives each item in turn, or `None` for one that is not plain. An `ATTACH` item has only its `pointer`.
#[inline(always)]
pub fn launch(
    table: &Table,
    plan: &mut Plan,
    count: usize,
    item: impl Fn(usize) -> Option<Item>,
    device: &mut impl PlainDevice,
) -> Result<Outcome> {
    plan.begin_plain();
    let mut view = table.view();
    let (mut kinds, mut room) = (MapType::empty(), device.room());
    for index in 0..count {
        let Some(next) = item(index) else { return decline(plan, &mut view, device) };
        let mut shift = 0;
        if !next.kind.intersects(MapType::LITERAL | MapType::ATTACH) {
            let claimed =
                plan.claim_again(&mut view, &next).or_else(|| claim(plan, &mut view, &item, index, &mut room, device));
            let Some(claimed) = claimed else { return decline(plan, &mut view, device) };
            shift = claimed;
        }
        kinds |= next.kind;
        if next.kind.contains(MapType::ARGUMENT) {
            device.add_argument(next.base.wrapping_add(shift));
        }
    }
    let has_created = plan.touches.len() > 1;
    if has_created {
        if kinds.contains(MapType::ATTACH) && may_attach(&mut view, count, &item) {
            return decline(plan, &mut view, device);
        }
        if let Err(error) = device.copy_listed(Some(TGT_TO_DEVICE)) {
            return decline(plan, &mut view, device).and(Err(error));
        }
    }
    view.release();
    let outcome = match device.run() {
        Ok(()) if plan.release_present(&mut view) => match has_created {
            true => remove_created(plan, &mut view, device),
            false => return Ok(Outcome::Done),
        },
        ended => Ok(Outcome::Unfinished(ended)),
    };
    if let Ok(Outcome::Unfinished(_)) = outcome {
        plan.leave_plain(&mut view);
    }
    outcome
}

/// Apart, so that the loop over data that is present keeps its registers.
#[inline(never)]
fn claim(
    plan: &mut Plan,
    view: &mut View<'_>,
    item: &impl Fn(usize) -> Option<Item>,
    index: usize,
    room: &mut usize,
    device: &mut impl PlainDevice,
) -> Option<usize> {
    let (item, created) = (item(index)?, plan.touches.len());
    let shift = plan.claim_plain(view, &item, index, room, || device.store(&item))?;
    if plan.touches.len() > created && item.kind.contains(MapType::TO) {
        device.list_copy(TGT_TO_DEVICE, item.begin, item.begin.wrapping_add(shift), item.size);
    }
    Some(shift)
}

#[inline(never)]
fn may_attach(view: &mut View<'_>, count: usize, item: &impl Fn(usize) -> Option<Item>) -> bool {
    (0..count).filter_map(item).any(|item| item.kind.contains(MapType::ATTACH) && !view.is_unmapped(item.pointer))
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
    view.release();
    if plan.roles.contains(Role::LEAVING) {
        device.free(&plan.touches, Role::LEAVING);
    }
    if is_done { copied.map(|()| Outcome::Done) } else { Ok(Outcome::Unfinished(copied)) }
}

#[cold]
#[inline(never)]
fn decline(plan: &mut Plan, view: &mut View<'_>, device: &mut impl PlainDevice) -> Result<Outcome> {
    plan.leave_plain(view);
    plan.undo_claim(view);
    view.release();
    device.free(&plan.touches, Role::STORED);
    device.copy_listed(None).map(|()| Outcome::Declined)
}
