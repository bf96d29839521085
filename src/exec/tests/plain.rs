//! The simulated device as the quick protocol sees it.

use super::device::{Device, Directive, Kernel, WORD};
use crate::{
    error::Result,
    exec::{
        protocol::{Backend, Construct},
        quick::{self, Outcome, PlainDevice, PlainKernel},
    },
    mapping::{Block, Item, MapType, Plan, Role, Touch},
};
use omptarget_ffi::TGT_TO_DEVICE;

/// Small, so that some constructs run out of it.
const ROOM: usize = 96;
/// Storage of this size is never at hand.
const SCARCE_SIZE: usize = 12;

struct Plain<'d, 'a> {
    device: &'d mut Device<'a>,
    /// Direction, host address, device address and size.
    listed: Vec<(u32, usize, usize, usize)>,
}

struct Call<'k, 'a> {
    kernel: &'k mut Option<Kernel<'a>>,
    arguments: Vec<usize>,
}

/// What the decoder lets through.
fn is_plain(item: &Item) -> bool {
    let known = MapType::TO | MapType::FROM | MapType::ARGUMENT | MapType::LITERAL | MapType::IMPLICIT;
    (known | MapType::PRESENT | MapType::MEMBER).contains(item.kind)
        || (item.kind, item.size) == (MapType::ATTACH, WORD)
}

/// Gives false, having done nothing, if the construct is declined.
pub fn try_quickly<'a>(
    construct: &mut Construct<'_, Device<'a>>,
    directive: Directive,
    kernel: &mut Option<Kernel<'a>>,
) -> Result<bool> {
    let Construct { table, plan, clauses, rules, backend } = construct;
    if !backend.system.traits.tries_quickly || rules.always_attach {
        return Ok(false);
    }
    let (count, item) = (clauses.items.len(), |index: usize| Some(clauses.items[index]).filter(is_plain));
    let device = &mut Plain { device: backend, listed: Vec::new() };
    let finished = |is_done| if is_done { Outcome::Done } else { Outcome::Declined };
    let outcome = match directive {
        Directive::EnterData => quick::enter_data(table, plan, count, item, device).map(finished),
        Directive::ExitData => quick::exit_data(table, plan, count, item, device).map(finished),
        Directive::Update => quick::update(table, plan, count, item, device).map(finished),
        Directive::Target => {
            quick::launch(table, plan, count, item, device, &mut Call { kernel, arguments: Vec::new() })
        }
    };
    assert_eq!(device.listed, [], "a copy is left for the next construct");
    match outcome? {
        Outcome::Done => Ok(true),
        Outcome::Declined => Ok(false),
        Outcome::Unfinished(launched) => {
            plan.adopt(&mut clauses.items);
            construct.after_kernel(launched).map(|()| true)
        }
    }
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
        self.device.system.machine().free(&touches[1..], role);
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

    fn patch(&mut self, plan: &Plan) -> Result<()> {
        self.device.patch(&plan.patches).and(self.device.wait())
    }
}

impl<'a> PlainKernel<Plain<'_, 'a>> for Call<'_, 'a> {
    fn add_argument(&mut self, value: usize) {
        self.arguments.push(value);
    }

    fn run(&mut self, plain: &mut Plain<'_, 'a>) -> Result<()> {
        plain.device.launch(self.kernel, std::mem::take(&mut self.arguments)).and(plain.device.wait())
    }
}
