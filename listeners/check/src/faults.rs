//! Works out what a bad access or a refused call was aimed at.

use crate::{
    explain::{Access, Issue, Pointer, Refusal, Target},
    host,
    ledger::{Launch, Ledger},
    region::{Region, Source, Spot},
    task::Task,
};
use omptarget_listener::{Cause, Name};
use omptarget_sdk::ffi;
use omptarget_strict::{Offence, Sighting};

/// An address this close to a region, or closer than the region's size, is taken to be meant for it.
const NEAR_BYTES: usize = 128 << 10;
/// Below this, an address is a null pointer and an index.
const NULL_BYTES: usize = 64 << 10;
/// A pointer further than this from an address is not taken to have led there.
const FARTHEST_INDEX_BYTES: usize = 1 << 32;
/// How much of each region is searched for that pointer.
const MOST_SEARCHED_BYTES: usize = 1 << 20;

pub fn sighted(ledger: &Ledger, device: i32, sighting: Sighting) -> Option<Issue> {
    let Sighting { offence, address, is_write, code } = sighting;
    let block = |start| {
        let mut released = ledger.released().filter(|region| region.device == device);
        let live =
            ledger.region(device, start).or_else(|| ledger.live().find(|region| region.bytes().contains(&start)));
        live.or_else(|| released.find(|region| region.distance(start) <= 1)).copied()
    };
    let target = match offence {
        Offence::Outside { block: start } => Target::Outside(block(start)?),
        Offence::Unwritten { block: start } => Target::Unwritten(block(start)?),
        Offence::Stale => {
            let region = *ledger.live().find(|region| region.device == device && region.bytes().contains(&address))?;
            return Some(Issue::Stale {
                region,
                offset: address - region.address,
                at: ledger.launch()?.at,
                last_copy: None,
            });
        }
        Offence::Fault => target_of(ledger, device, address),
        Offence::WildPointer => Target::Wild,
    };
    Some(kernel_access(ledger, Access { address, is_write: Some(is_write), code }, target))
}

fn kernel_access(ledger: &Ledger, access: Access, target: Target) -> Issue {
    let (launch, region) = (ledger.launch(), target.region());
    // A canary may be found changed only when its block is freed.
    let at = launch.map(|launch| launch.at).or(region.and_then(|region| region.last_kernel)).unwrap_or(Spot::UNKNOWN);
    // A block is known only by the pointer that the kernel was given.
    let argument = launch.zip(region).and_then(|(launch, region)| {
        let mut pointers = launch.items.iter().filter(|item| item.touch == 0);
        pointers.find(|item| region.bytes().contains(&item.base)).map(|item| item.name)
    });
    Issue::Kernel { at, access, target, argument: argument.unwrap_or_default() }
}

/// The live or lately released region that an address is in or close to.
pub fn nearest(ledger: &Ledger, address: usize) -> Option<Region> {
    let nearest = ledger.live().chain(ledger.released()).min_by_key(|region| region.distance(address))?;
    (nearest.distance(address) <= NEAR_BYTES + nearest.size).then_some(*nearest)
}

fn target_of(ledger: &Ledger, device: i32, address: usize) -> Target {
    let launch = ledger.launch();
    let reached = || launch.into_iter().flat_map(|l| &l.reached).filter_map(|&start| ledger.region(device, start));
    let is_strict = omptarget_strict::is_device_address(address);
    // The variables of an image lie among the kernel process's libraries, where a host address may fall too.
    match nearest(ledger, address).filter(|region| is_strict || region.source != Source::DeclareTarget) {
        Some(region) if region.released.is_some() => Target::Released(region),
        Some(region) if region.device != device => Target::OtherDevice(region),
        Some(region) => Target::Outside(region),
        None if is_strict => {
            reached().min_by_key(|r| r.distance(address)).map_or(Target::Wild, |r| Target::Outside(*r))
        }
        None => {
            let variables = ledger.live().filter(|r| r.device == device && r.source == Source::DeclareTarget);
            let pointer = launch.and_then(|launch| pointer_to(ledger, launch, reached().chain(variables), address));
            let holds = |region: &&Region| region.device == device && region.host_bytes().contains(&address);
            let mapping = ledger.live().find(holds).or_else(|| ledger.released().find(holds)).copied();
            Target::Host { pointer, mapping, is_null: address < NULL_BYTES }
        }
    }
}

/// Of the host's pointers that the kernel got as they were, the one closest below the address.
fn pointer_to<'a>(
    ledger: &Ledger,
    launch: &Launch,
    holders: impl Iterator<Item = &'a Region>,
    address: usize,
) -> Option<Pointer> {
    let is_null = address < NULL_BYTES;
    let is_literal = |kind: u32| kind & ffi::TGT_MAP_LITERAL as u32 != 0;
    let is_argument = |kind: u32| kind & ffi::TGT_MAP_TARGET_PARAM as u32 != 0;
    let arguments = launch.items.iter().filter(|item| item.touch == 0 && is_argument(item.kind));
    // Any number may be 0, so only what is known to be a pointer is blamed for being null.
    let arguments = arguments.filter(|item| !(is_null && is_literal(item.kind)));
    let mut candidates: Vec<_> = arguments
        .map(|item| (item.base, Pointer::Argument { name: item.name, is_literal: is_literal(item.kind) }))
        .collect();
    let distance = |value: usize| if value <= address { address - value } else { (value - address).saturating_mul(64) };

    for holder in holders.filter(|holder| holder.host != 0 && !is_null) {
        let first = holder.host.wrapping_neg() % size_of::<usize>();
        let mut bytes = vec![0; holder.size.saturating_sub(first).min(MOST_SEARCHED_BYTES)];
        host::read(holder.host + first, &mut bytes);
        let words = bytes.as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word));
        let words = words.zip((first..).step_by(size_of::<usize>()));
        let closest = words.filter(|&(_, offset)| !ledger.is_attached(holder, offset)).min_by_key(|w| distance(w.0));
        candidates.extend(closest.map(|(value, offset)| (value, Pointer::Within { holder: *holder, offset })));
    }
    let (value, pointer) = candidates.into_iter().min_by_key(|candidate| distance(candidate.0))?;
    (distance(value) < FARTHEST_INDEX_BYTES && (value < NULL_BYTES) == is_null).then_some(pointer)
}

/// `None` for a failure that need not be the program's mistake, such as a lack of memory.
pub fn failure(
    ledger: &Ledger,
    task: Task,
    routine: &'static str,
    cause: Cause<'_>,
    variable: Name,
    message: &str,
) -> Option<Issue> {
    let regions = || ledger.live().chain(ledger.released());
    let on_device =
        |address| regions().find(|region| region.distance(address) == 0 || region.address == address).copied();
    let on_host = |begin: usize, size: usize| {
        let mut regions = regions().filter(|region| region.host != 0);
        regions.find(|region| region.host < begin + size.max(1) && begin < region.host + region.size).copied()
    };
    let refusal = match cause {
        Cause::NotPresent { begin, size, .. } => Refusal::NotPresent(on_host(begin, size)),
        Cause::Extension { begin, size, mapped_begin, mapped_size, .. } => {
            let mut mappings = ledger.live().filter(|region| region.device == task.device);
            let mapped = mappings.find(|region| region.host_bytes().contains(&mapped_begin)).copied();
            Refusal::Extension {
                wanted: begin..begin + size,
                present: mapped_begin..mapped_begin + mapped_size,
                mapped,
            }
        }
        Cause::BadDevice { .. } => Refusal::BadDevice,
        Cause::BadHostMemory { begin, .. } => Refusal::BadHostMemory(on_device(begin)),
        Cause::BadFree { address } => Refusal::BadFree { address, region: on_device(address) },
        Cause::PastBlock { block, .. } => Refusal::PastBlock(on_device(block)),
        Cause::FreedBlock { address } => Refusal::FreedBlock(on_device(address)),
        Cause::Device { in_kernel: true, fault_address: address @ 1.., .. } => {
            let access = Access { address, is_write: None, code: None };
            return Some(kernel_access(ledger, access, target_of(ledger, task.device, address)));
        }
        Cause::Device { in_kernel: true, reason, .. } => {
            Refusal::KernelFailed(reason.as_str().trim_start_matches("it failed to launch a kernel: ").into())
        }
        Cause::Device { reason, .. } if reason.as_str().contains("are not all in") => {
            Refusal::BadCopy(task.copied.into_iter().filter(|&address| address != 0).find_map(on_device))
        }
        Cause::Device { .. } | Cause::Other => return None,
    };
    Some(Issue::Refused { at: task.at, routine, variable, message: message.into(), refusal })
}
