//! Works out what a bad access or a refused call was aimed at.

use crate::{
    issue::{Access, Issue, Pointer, Refusal, Target},
    ledger::{Launch, Ledger},
    region::{Region, Source},
    task::Task,
};
use omptarget_listener::{Cause, Copying, HOST, Name, Place};
use omptarget_sdk::ffi;
use omptarget_strict::{Offence, Sighting};

/// An address this close to a region, or closer than the region's size, is taken to be meant for it.
const NEAR_BYTES: usize = 128 << 10;
/// Below this, an address is a null pointer and an index.
const NULL_BYTES: usize = 64 << 10;
/// A pointer further than this from an address is not taken to have led there.
const FARTHEST_INDEX_BYTES: usize = 1 << 32;
/// A negative index is this much less likely than a positive one.
const BACKWARD_PENALTY: usize = 64;
/// How much of each region is searched for that pointer.
const MOST_SEARCHED_BYTES: usize = 1 << 20;

/// `launch` is the one whose end has brought the sighting, if one has.
pub fn sighted(ledger: &Ledger, device: i32, launch: Option<&Launch>, sighting: Sighting) -> Option<Issue> {
    let Sighting { offence, address, is_write, code } = sighting;
    let regions = || ledger.live().chain(ledger.released()).filter(|region| region.device == device);
    let holder = |address| ledger.region(device, address).or_else(|| regions().find(|it| it.holds(address))).copied();
    let target = match offence {
        Offence::Outside { block } => Target::Outside(holder(block)?),
        Offence::Unwritten { block } => Target::Unwritten(holder(block)?),
        Offence::Stale => {
            let region = holder(address)?;
            return Some(Issue::Stale { region, offset: address - region.address, at: launch?.at, last_copy: None });
        }
        Offence::Fault => target_of(ledger, device, address),
        Offence::WildPointer => Target::Wild,
    };
    Some(kernel_access(launch, Access { address, is_write: Some(is_write), code }, target))
}

fn kernel_access(launch: Option<&Launch>, access: Access, target: Target) -> Issue {
    let region = target.region();
    let at = launch.map(|launch| region.map_or(launch.at, |region| launch.culprit(region)));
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
    let arguments = launch.items.iter().filter(|item| item.touch == 0 && item.has(ffi::TGT_MAP_TARGET_PARAM));
    // Any number may be 0, so only what is known to be a pointer is blamed for being null.
    let arguments = arguments.filter(|item| !(is_null && item.has(ffi::TGT_MAP_LITERAL)));
    let mut candidates: Vec<_> = arguments
        .map(|item| (item.base, Pointer::Argument { name: item.name, is_literal: item.has(ffi::TGT_MAP_LITERAL) }))
        .collect();
    let distance =
        |value: usize| value.abs_diff(address).saturating_mul(if value > address { BACKWARD_PENALTY } else { 1 });

    for holder in holders.filter(|holder| holder.host != 0 && !is_null) {
        let first = holder.host.wrapping_neg() % size_of::<usize>();
        let mut bytes = vec![0; holder.size.saturating_sub(first).min(MOST_SEARCHED_BYTES)];
        ledger.runtime.read_host(holder.host + first, &mut bytes);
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
    mut variable: Name,
    message: &str,
) -> Option<Issue> {
    let regions = || ledger.live().chain(ledger.released());
    let on_device = |address| regions().find(|region| region.holds(address)).copied();
    let on_host = |begin: usize, size: usize| {
        let mut regions = regions().filter(|region| region.host != 0);
        regions.find(|region| region.host < begin + size.max(1) && begin < region.host + region.size).copied()
    };
    let refusal = match cause {
        // The runtime lays a failed copy on the kernel before it. A device that can tell gives the address at fault.
        Cause::Device { fault_address, .. } if task.copy.is_some() => {
            let copy = task.copy.filter(|_| fault_address != 0)?;
            variable = copy.name;
            bad_copy(&copy, fault_address, on_device)
        }
        Cause::NotPresent { begin, size } => Refusal::NotPresent(on_host(begin, size)),
        Cause::Extension { size, mapped_begin, mapped_size } => {
            let mut mappings = ledger.live().filter(|region| region.device == task.device);
            let mapped = mappings.find(|region| region.host_bytes().contains(&mapped_begin)).copied();
            Refusal::Extension { wanted_bytes: size, present_bytes: mapped_size, mapped }
        }
        Cause::BadDevice => Refusal::BadDevice,
        Cause::BadHostMemory { begin } => Refusal::BadHostMemory(on_device(begin)),
        Cause::BadFree { address } => Refusal::BadFree { address, region: on_device(address) },
        Cause::PastBlock { block } => Refusal::PastBlock(on_device(block)),
        Cause::FreedBlock { address } => Refusal::FreedBlock(on_device(address)),
        Cause::Device { in_kernel: true, fault_address: address @ 1.., .. } => {
            let access = Access { address, is_write: None, code: None };
            return Some(kernel_access(ledger.launch(), access, target_of(ledger, task.device, address)));
        }
        Cause::Device { in_kernel: true, reason, .. } => Refusal::KernelFailed(reason.as_str().into()),
        Cause::Device { .. } | Cause::Other => return None,
    };
    Some(Issue::Refused { at: task.at, routine, variable, message: message.into(), refusal })
}

/// `region_at` finds what a device's address is or was in.
fn bad_copy(copy: &Copying, fault_address: usize, region_at: impl Fn(usize) -> Option<Region>) -> Refusal {
    let sides = [copy.to, copy.from];
    let is_devices_fault = |side: &Place| side.device != HOST && fault_address.wrapping_sub(side.address) < copy.span();
    if sides.iter().any(is_devices_fault) {
        return Refusal::BadCopy(sides.into_iter().find_map(|side| region_at(side.address)));
    }
    match region_at(fault_address) {
        region @ Some(_) => Refusal::BadHostMemory(region),
        None => Refusal::BadHostSide { is_destination: copy.to.device == HOST },
    }
}
