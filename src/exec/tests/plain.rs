//! The simulated device as a plain launch sees it.

use super::device::{Device, Kernel};
use crate::{
    error::Result,
    exec::{
        protocol::Backend,
        quick::{self, Outcome, PlainDevice},
    },
    mapping::{Block, Item, MapType, Plan, Role, Touch},
};
use omptarget_ffi::TGT_TO_DEVICE;

/// Small, so that some launches run out of it.
const ROOM: usize = 96;
/// Storage of this size is never at hand.
const SCARCE_SIZE: usize = 12;

struct Plain<'d, 'a> {
    device: &'d mut Device<'a>,
    kernel: &'d mut Option<Kernel<'a>>,
    /// Direction, host address, device address and size.
    listed: Vec<(u32, usize, usize, usize)>,
    arguments: Vec<usize>,
}

/// Takes the kernel unless the launch is declined.
pub fn launch<'a>(
    device: &mut Device<'a>,
    plan: &mut Plan,
    items: &[Item],
    kernel: &mut Option<Kernel<'a>>,
) -> Result<Outcome> {
    let known = MapType::TO | MapType::FROM | MapType::ARGUMENT | MapType::LITERAL | MapType::IMPLICIT;
    let known = known | MapType::PRESENT | MapType::MEMBER;
    let item =
        |index: usize| Some(items[index]).filter(|item| known.contains(item.kind) || item.kind == MapType::ATTACH);
    let table = &device.system.table;
    let mut plain = Plain { device, kernel, listed: Vec::new(), arguments: Vec::new() };
    let outcome = quick::launch(table, plan, items.len(), item, &mut plain);
    assert_eq!(plain.listed, [], "a copy is left for the next construct");
    outcome
}

impl PlainDevice for Plain<'_, '_> {
    fn room(&self) -> usize {
        let system = self.device.system;
        if system.traits.is_brief && !system.rules.unified_memory { ROOM } else { 0 }
    }

    fn store(&mut self, item: &Item) -> Option<(usize, Block)> {
        let allocate = || self.device.system.machine().allocate([(item.begin..item.end(), None)])[0];
        (item.size != SCARCE_SIZE).then(allocate)
    }

    fn free(&mut self, touches: &[Touch], role: Role) {
        self.device.system.machine().free(touches, role);
    }

    fn list_copy(&mut self, direction: u32, host: usize, device: usize, size: usize) {
        self.listed.push((direction, host, device, size));
    }

    fn copy_listed(&mut self, direction: Option<u32>) -> Result<()> {
        let mut listed = std::mem::take(&mut self.listed).into_iter().filter(|_| direction.is_some());
        let queued = listed.try_for_each(|(listed_direction, host, device, size)| {
            assert_eq!(Some(listed_direction), direction);
            let direction = if listed_direction == TGT_TO_DEVICE { MapType::TO } else { MapType::FROM };
            self.device.submit(move |machine| machine.copy(direction, host, device, size))
        });
        queued.and(self.device.wait())
    }

    fn add_argument(&mut self, value: usize) {
        self.arguments.push(value);
    }

    fn run(&mut self) -> Result<()> {
        self.device.launch(self.kernel, std::mem::take(&mut self.arguments)).and(self.device.wait())
    }
}
