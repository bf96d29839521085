//! The simulated device as the quick map rules see it.

use super::{
    device::{Device, Directive, Kernel, System, WORD},
    interleavings::schedule,
};
use crate::{
    base::{error::Result, source::Name},
    exec::protocol::{Backend, Construct},
    map::{
        Block, Item, MapType, Storage,
        quick::{Ending, Items, Memory, Notes, Quick},
    },
};

/// Small, so that some constructs run out of it.
const ROOM: usize = 160;
/// Storage of this size is never at hand.
const SCARCE_SIZE: usize = 12;

/// Gives false, having done nothing, if the construct is declined.
pub fn try_quickly<'a>(
    construct: &mut Construct<'_, Device<'a>>,
    notes: &mut Notes,
    directive: Directive,
    kernel: &mut Option<Kernel<'a>>,
) -> Result<bool> {
    let Construct { table, plan, clauses, rules, backend } = construct;
    let is_fortrans = |item: &Item| item.kind.intersects(MapType::DESCRIPTOR | MapType::LOOKUP | MapType::SPARSE);
    if !backend.system.traits.tries_quickly || clauses.items.iter().any(is_fortrans) || rules.always_attach {
        return Ok(false);
    }
    notes.arguments.clear();
    let mut quick = Quick::new(table, notes, &clauses.items[..], backend.system);
    let ending = match directive {
        Directive::EnterData => quick.enter_data().map(|()| Ending::Done),
        Directive::ExitData => quick.exit_data().map(|()| Ending::Done),
        Directive::Update => quick.update().map(|()| Ending::Done),
        Directive::Target => quick.launch(|arguments| {
            backend.launch(kernel, arguments.iter().map(|&word| word as usize).collect()).and(backend.wait())
        }),
    };
    drop(quick);
    let Some(Ending::Unfinished(launched)) = ending else { return Ok(ending.is_some()) };
    plan.take_over(notes, &mut table.view(), &mut clauses.items);
    construct.after_kernel(launched).map(|()| true)
}

/// It lets through what the decoder does. An item's `touch` tells `store` its place.
impl Items for &[Item] {
    fn count(&self) -> usize {
        self.len()
    }

    fn kind(&self, index: usize) -> MapType {
        self[index].kind
    }

    fn bare(&self, index: usize) -> Option<Item> {
        let others = MapType::ALWAYS | MapType::DELETE | MapType::PRIVATE | MapType::MEMBER | MapType::POINTEE;
        Items::get(self, index).filter(|item| !item.kind.intersects(others))
    }

    fn get(&self, index: usize) -> Option<Item> {
        let item = Item { reference: index as u32, ..self[index] };
        let is_known = !item.kind.intersects(MapType::HOLD | MapType::CLOSE | MapType::STRIDED | MapType::ATTACH);
        (is_known || (item.kind, item.size) == (MapType::ATTACH, WORD)).then_some(item)
    }

    fn name(&self, index: usize) -> Name {
        self[index].name
    }
}

impl Memory for &System {
    fn room(&self) -> usize {
        if self.traits.is_brief && !self.rules.unified_memory { ROOM } else { 0 }
    }

    fn may_keep(&self) -> bool {
        self.traits.is_brief
    }

    fn store(&mut self, item: &Item) -> Option<(usize, Block)> {
        let private_to = item.kind.contains(MapType::PRIVATE).then_some(item.reference as usize);
        (item.size != SCARCE_SIZE).then(|| self.machine().allocate([(item.begin..item.end(), private_to)])[0])
    }

    fn free(&mut self, storage: &[Storage]) {
        self.machine().free(storage.iter().copied());
    }

    fn upload(&mut self, host: usize, device: usize, size: usize) {
        before_copy(self);
        self.machine().copy(MapType::TO, host, device, size);
    }

    fn download(&mut self, host: usize, device: usize, size: usize) {
        before_copy(self);
        self.machine().copy(MapType::FROM, host, device, size);
    }

    fn write_word(&mut self, device: usize, value: usize) {
        before_copy(self);
        self.machine().device_bytes(device, WORD).copy_from_slice(&value.to_ne_bytes());
    }
}

fn before_copy(system: &System) {
    assert_ne!(system.room(), 0, "the core copies to memory that is not its own");
    schedule::point();
}
