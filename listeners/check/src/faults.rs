//! Works out what a bad access or a refused call was aimed at.

use crate::{
    current::Current,
    issue::{Access, Issue, Pointer, Refusal, Target},
    races::Suspect,
    region::{Region, Source},
    tracker::{Launch, Tracker},
};
use omptarget_listener::{Cause, DeviceAddress, HOST, Name, Transfer};
use omptarget_sdk::ffi;
use omptarget_strict::{Race, Violation, ViolationKind};

/// An address this close to a region, or closer than the region's size, is taken to be meant for it.
const NEAR_BYTES: usize = 128 << 10;
/// Below this, an address is a null pointer and an index.
const NULL_BYTES: usize = 64 << 10;
/// A pointer further than this from an address is not taken to have led there.
const FARTHEST_INDEX_BYTES: usize = 1 << 32;
/// A negative index is this much less likely than a positive one.
const BACKWARD_PENALTY: usize = 64;
/// How much of each region is searched for that pointer.
const MAX_SEARCHED_BYTES: usize = 1 << 20;

/// `launch` is `None` for a violation that was found after its launch had ended.
pub fn issue_of_violation(
    tracker: &Tracker,
    device: i32,
    launch: Option<&Launch>,
    violation: Violation,
) -> Option<Issue> {
    let Violation { kind, address, is_write, code } = violation;
    let regions = || tracker.live().chain(tracker.released()).filter(|region| region.device == device);
    let owner = |address| tracker.region(device, address).or_else(|| regions().find(|it| it.holds(address))).copied();
    let target = match kind {
        ViolationKind::Outside { block } => Target::Outside(owner(block)?),
        ViolationKind::Unwritten { block } => Target::Unwritten(owner(block)?),
        ViolationKind::Stale => {
            let region = owner(address)?;
            return Some(Issue::Stale { region, offset: address - region.address, at: launch?.at, last_copy: None });
        }
        ViolationKind::Race(_) => return None,
        ViolationKind::Fault | ViolationKind::Freed => target_of(tracker, device, address),
        ViolationKind::WildPointer => Target::Wild,
    };
    Some(kernel_access(launch, Access { address, is_write: Some(is_write), code }, target))
}

fn kernel_access(launch: Option<&Launch>, access: Access, target: Target) -> Issue {
    let region = target.region();
    let at = launch.map(|launch| region.map_or(launch.at, |region| launch.blamed(region)));
    let argument = launch.zip(region).map(|(launch, region)| launch.argument_for(region));
    Issue::Kernel { at, access, target, argument: argument.unwrap_or_default() }
}

pub fn suspect_of_race(tracker: &mut Tracker, device: i32, violation: Violation, race: Race) -> Option<Suspect> {
    let region = tracker.region_at(device, violation.address);
    let launch = tracker.launch()?;
    let argument = region.map(|region| launch.argument_for(&region)).unwrap_or_default();
    Some(Suspect { at: launch.at, violation, race, region, argument })
}

/// The live or recently released region that an address is in or close to.
pub fn nearest(tracker: &Tracker, address: usize) -> Option<Region> {
    let nearest = tracker.live().chain(tracker.released()).min_by_key(|region| region.distance(address))?;
    (nearest.distance(address) <= NEAR_BYTES + nearest.size).then_some(*nearest)
}

fn target_of(tracker: &Tracker, device: i32, address: usize) -> Target {
    let launch = tracker.launch();
    let reached = || launch.into_iter().flat_map(|l| &l.reached).filter_map(|&start| tracker.region(device, start));
    let is_strict = omptarget_strict::is_device_address(address);
    // The variables of an image lie among the kernel process's libraries, where a host address may fall too.
    match nearest(tracker, address).filter(|region| is_strict || region.source != Source::DeclareTarget) {
        Some(region) if region.released.is_some() => Target::Released(region),
        Some(region) if region.device != device => Target::OtherDevice(region),
        Some(region) => Target::Outside(region),
        None if is_strict => {
            reached().min_by_key(|r| r.distance(address)).map_or(Target::Wild, |r| Target::Outside(*r))
        }
        None => {
            let variables = tracker.live().filter(|r| r.device == device && r.source == Source::DeclareTarget);
            let pointer = launch.and_then(|launch| pointer_to(tracker, launch, reached().chain(variables), address));
            let holds = |region: &&Region| region.device == device && region.host_bytes().contains(&address);
            let mapping = tracker.live().find(holds).or_else(|| tracker.released().find(holds)).copied();
            Target::Host { pointer, mapping, is_null: address < NULL_BYTES }
        }
    }
}

/// The untranslated host pointer that most likely led the kernel to the address: the closest one, preferably below it.
fn pointer_to<'a>(
    tracker: &Tracker,
    launch: &Launch,
    owners: impl Iterator<Item = &'a Region>,
    address: usize,
) -> Option<Pointer> {
    let is_null = address < NULL_BYTES;
    let arguments = launch.items.iter().filter(|item| item.reference == 0 && item.has(ffi::TGT_MAP_TARGET_PARAM));
    // Any number may be 0, so only what is known to be a pointer is blamed for being null.
    let arguments = arguments.filter(|item| !(is_null && item.has(ffi::TGT_MAP_LITERAL)));
    let mut candidates: Vec<_> = arguments
        .map(|item| (item.base, Pointer::Argument { name: item.name, is_literal: item.has(ffi::TGT_MAP_LITERAL) }))
        .collect();
    let distance =
        |value: usize| value.abs_diff(address).saturating_mul(if value > address { BACKWARD_PENALTY } else { 1 });

    for owner in owners.filter(|owner| owner.host != 0 && !is_null) {
        let first = owner.host.wrapping_neg() % size_of::<usize>();
        let mut bytes = vec![0; owner.size.saturating_sub(first).min(MAX_SEARCHED_BYTES)];
        tracker.runtime.read_host(owner.host + first, &mut bytes);
        let words = bytes.as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word));
        let words = words.zip((first..).step_by(size_of::<usize>()));
        let closest = words.filter(|&(_, offset)| !tracker.is_attached(owner, offset)).min_by_key(|w| distance(w.0));
        candidates.extend(closest.map(|(value, offset)| (value, Pointer::Within { owner: *owner, offset })));
    }
    let (value, pointer) = candidates.into_iter().min_by_key(|candidate| distance(candidate.0))?;
    (distance(value) < FARTHEST_INDEX_BYTES && (value < NULL_BYTES) == is_null).then_some(pointer)
}

/// `None` for a failure that need not be the program's mistake, such as a lack of memory.
pub fn issue_of_failure(
    tracker: &Tracker,
    current: Current,
    routine: &'static str,
    cause: Cause<'_>,
    mut variable: Name,
    message: &str,
) -> Option<Issue> {
    let regions = || tracker.live().chain(tracker.released());
    let on_device = |address| regions().find(|region| region.holds(address)).copied();
    let on_host = |begin: usize, size: usize| {
        let mut regions = regions().filter(|region| region.host != 0);
        regions.find(|region| region.host < begin + size.max(1) && begin < region.host + region.size).copied()
    };
    let refusal = match cause {
        // The runtime blames a failed copy on the kernel before it. A fault address shows that the copy itself failed.
        Cause::Device { fault_address, .. } if current.copy.is_some() => {
            let copy = current.copy.filter(|_| fault_address != 0)?;
            variable = copy.name;
            bad_copy(&copy, fault_address, on_device)
        }
        Cause::NotPresent { begin, size } => Refusal::NotPresent(on_host(begin, size)),
        Cause::Extension { size, mapped_begin, mapped_size } => {
            let mut mappings = tracker.live().filter(|region| region.device == current.device);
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
            return Some(kernel_access(tracker.launch(), access, target_of(tracker, current.device, address)));
        }
        Cause::Device { in_kernel: true, reason, .. } => Refusal::KernelFailed(reason.as_str().into()),
        Cause::Device { .. } | Cause::Other => return None,
    };
    Some(Issue::Refused { at: current.at, routine, variable, message: message.into(), refusal })
}

/// `region_at` finds the live or released region that holds a device address.
fn bad_copy(copy: &Transfer, fault_address: usize, region_at: impl Fn(usize) -> Option<Region>) -> Refusal {
    let sides = [copy.to, copy.from];
    let is_on_device_side =
        |side: &DeviceAddress| side.device != HOST && fault_address.wrapping_sub(side.address) < copy.span();
    if sides.iter().any(is_on_device_side) {
        return Refusal::BadCopy(sides.into_iter().find_map(|side| region_at(side.address)));
    }
    match region_at(fault_address) {
        region @ Some(_) => Refusal::BadHostMemory(region),
        None => Refusal::BadHostSide { is_destination: copy.to.device == HOST },
    }
}
