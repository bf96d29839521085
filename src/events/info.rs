//! `LIBOMPTARGET_INFO`: a log of constructs, mappings and copies, in the phrases of LLVM's. Plugins log launches.

use super::{Caller, ConstructKind, Copying, Event, devices};
use crate::{
    base::{Name, Site, or_warn},
    map::{Flags, INFINITE, Item, MapType, Mapping, Reference},
};
use omptarget_support::{
    info,
    message::{self, device_info},
    setting,
};
use std::sync::atomic::{AtomicU32, Ordering};

const NO_PLACE: &str = "libomptarget:0:0";

static FLAGS: AtomicU32 = AtomicU32::new(0);

pub fn flags() -> u32 {
    FLAGS.load(Ordering::Relaxed)
}

fn wants(bit: u32) -> bool {
    flags() & bit != 0
}

pub fn set_flags(bits: u32) {
    FLAGS.store(bits, Ordering::Relaxed);
    if bits != 0 {
        super::activate();
    }
}

pub fn start() {
    let parse = |text: &str| if text == "-1" { Some(u32::MAX) } else { setting::parse_number(text)?.try_into().ok() };
    if let Some(bits) = or_warn(setting::read("LIBOMPTARGET_INFO", || "a sum of bits, or -1 for all".into(), parse)) {
        set_flags(bits);
    }
}

fn name(name: Name) -> String {
    name.expression().unwrap_or_else(|| "unknown".into())
}

fn lookup(device: i32, host: usize) -> Option<Mapping> {
    devices().table(device)?.view().lookup(host)
}

/// An item that no clause lists may have no name, but an earlier construct may have named the data.
fn item_name(device: i32, item: &Item) -> String {
    let is_data = !item.kind.contains(MapType::LITERAL);
    let mapping = || is_data.then(|| lookup(device, item.begin)).flatten();
    item.name.expression().unwrap_or_else(|| name(mapping().map(|mapping| mapping.name).unwrap_or_default()))
}

fn place(site: Site) -> String {
    site.current_location().map_or_else(|| "unknown:0:0".into(), |place| place.to_string())
}

fn count(count: u32) -> String {
    if count == INFINITE { "INF".into() } else { count.to_string() }
}

/// What a construct has done to the counts of the mappings that it found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counting {
    Raised,
    Lowered,
    Untouched,
}

#[inline(never)]
pub fn listen(event: &Event<'_>) {
    match *event {
        Event::ConstructBegan { device, caller, kind, items } if wants(info::KERNEL_ARGUMENTS) => {
            arguments(device, caller, kind, items)
        }
        Event::Entered { device, items, references, .. } => mappings(device, items, references, Counting::Raised),
        Event::Released { device, items, references } => mappings(device, items, references, Counting::Lowered),
        Event::Located { device, items, references } => mappings(device, items, references, Counting::Untouched),
        Event::Unmapping { device, reference, name: variable, .. }
            if wants(info::MAPPING_CHANGED) && reference.flags.contains(Flags::LEAVING) =>
        {
            let (host, target, size, name) = (reference.begin, reference.device(), reference.size(), name(variable));
            let text = format_args!(
                "Removing map entry with HstPtrBegin={host:#018x}, TgtPtrBegin={target:#018x}, Size={size}, Name={name}"
            );
            device_info(device, text);
        }
        Event::CopyBegan { copy, .. } if wants(info::COPIES) => copying(copy),
        Event::ConstructEnded { caller, .. } | Event::Failed { caller, .. } if wants(info::TABLE) => {
            tables(&place(caller.site), |number, line| device_info(number, line))
        }
        Event::ProgramEnded if wants(info::TABLE) => tables(NO_PLACE, |number, line| device_info(number, line)),
        _ => {}
    }
}

fn clause(&Item { kind, size, .. }: &Item) -> &'static str {
    match (kind.contains(MapType::TO), kind.contains(MapType::FROM)) {
        _ if kind.contains(MapType::ATTACH) => "attach",
        (true, true) => "tofrom",
        (true, false) => "to",
        (false, true) => "from",
        (false, false) if kind.contains(MapType::PRIVATE) => "private",
        (false, false) if kind.contains(MapType::LITERAL) => "firstprivate",
        (false, false) if size == 0 => "use_address",
        (false, false) => "alloc",
    }
}

fn arguments(device: i32, caller: Caller, kind: ConstructKind, items: &[Item]) {
    // Scripts match these phrases, even the misspelt "being".
    let nowait = if caller.nowait { "_nowait" } else { "" };
    let region = match kind {
        ConstructKind::Target => "Entering OpenMP kernel".into(),
        ConstructKind::EnterData => format!("Entering OpenMP data region with being{nowait}_mapper"),
        ConstructKind::ExitData => format!("Exiting OpenMP data region with end{nowait}_mapper"),
        ConstructKind::Update => format!("Updating data within the OpenMP data region with update{nowait}_mapper"),
    };
    device_info(device, format_args!("{region} at {} with {} arguments:", place(caller.site), items.len()));
    for item in items {
        let implicit = if item.kind.contains(MapType::IMPLICIT) { "(implicit)" } else { "" };
        device_info(device, format_args!("{}({})[{}] {implicit}", clause(item), item_name(device, item), item.size));
    }
}

fn mappings(device: i32, items: &[Item], references: &[Reference], counting: Counting) {
    if wants(info::MAPPING_CHANGED | info::MAPPING_FOUND) {
        for reference in references[1..].iter().filter(|reference| !reference.flags.contains(Flags::PRIVATE)) {
            mapping(device, &items[reference.item as usize], reference, counting);
        }
    }
    if wants(info::NO_COUNTERPART) && counting == Counting::Raised && devices().has_separate_memory(device) {
        let values = MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH | MapType::CAPTURE;
        for item in items.iter().filter(|item| item.reference == 0 && !item.kind.intersects(values)) {
            device_info(device, format_args!("variable {} does not have a valid device counterpart", name(item.name)));
        }
    }
}

fn mapping(device: i32, item: &Item, reference: &Reference, counting: Counting) {
    let Mapping { dynamic_count, hold_count, name: own_name, .. } = lookup(device, reference.begin).unwrap_or_default();
    // A pointer's mapping is referred to by the item that it points at.
    let is_pointer = item.kind.contains(MapType::ATTACH)
        || item.base == reference.begin && item.begin != reference.begin && item.kind.contains(MapType::POINTEE);
    let name = is_pointer.then(|| own_name.expression()).flatten().unwrap_or_else(|| item_name(device, item));
    let (dynamic, hold) = (count(dynamic_count), count(hold_count));
    if counting == Counting::Raised && reference.flags.contains(Flags::CREATED) {
        let (base, host, target, size) = (item.base, reference.begin, reference.device(), reference.size());
        let text = format_args!(
            "Creating new map entry with HstPtrBase={base:#018x}, HstPtrBegin={host:#018x}, TgtAllocBegin={target:#018x}, \
             TgtPtrBegin={target:#018x}, Size={size}, DynRefCount={dynamic}, HoldRefCount={hold}, Name={name}"
        );
        if wants(info::MAPPING_CHANGED) {
            device_info(device, text);
        }
    } else if wants(info::MAPPING_FOUND) {
        let change = match counting {
            Counting::Raised => " (incremented)",
            Counting::Lowered if reference.flags.contains(Flags::LEAVING) => " (decremented, delayed deletion)",
            Counting::Lowered => " (decremented)",
            Counting::Untouched => " (update suppressed)",
        };
        let (on_dynamic, on_hold) = if item.kind.contains(MapType::HOLD) { ("", change) } else { (change, "") };
        let implicit =
            if counting == Counting::Raised && item.kind.contains(MapType::IMPLICIT) { " (implicit)" } else { "" };
        let (host, target, size) = (item.begin, item.begin.wrapping_add(reference.shift), item.size);
        let text = format_args!(
            "Mapping exists{implicit} with HstPtrBegin={host:#018x}, TgtPtrBegin={target:#018x}, Size={size}, \
             DynRefCount={dynamic}{on_dynamic}, HoldRefCount={hold}{on_hold}, Name={name}"
        );
        device_info(device, text);
    }
}

fn copying(copy: &Copying) {
    let (to, from, size, name) = (copy.to.address, copy.from.address, copy.size, name(copy.name));
    let (device, way) = match (copy.from.device, copy.to.device) {
        (None, Some(device)) => (device, format!("host to device, HstPtr={from:#018x}, TgtPtr={to:#018x}")),
        (Some(device), None) => (device, format!("device to host, TgtPtr={from:#018x}, HstPtr={to:#018x}")),
        (Some(source), Some(target)) => {
            (source, format!("device to device {target}, SrcPtr={from:#018x}, DstPtr={to:#018x}"))
        }
        (None, None) => return,
    };
    device_info(device, format_args!("Copying data from {way}, Size={size}, Name={name}"));
}

/// `ompx_dump_mapping_tables` prints on standard output, as LLVM's does.
pub fn dump_tables() {
    tables(NO_PLACE, |number, line| message::output(&format!("omptarget device {number} info: {line}\n")));
}

fn tables(place: &str, print: fn(i32, &str)) {
    for number in 0..devices().count() {
        let mappings = devices().table(number).map(|table| table.view().all()).unwrap_or_default();
        if mappings.is_empty() {
            print(number, "OpenMP Host-Device pointer mappings table empty");
            continue;
        }
        print(number, &format!("OpenMP Host-Device pointer mappings after block at {place}:"));
        let heading = "Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration";
        print(number, heading);
        for Mapping { begin, end, device: target, dynamic_count, hold_count, name: variable, .. } in mappings {
            let (size, dynamic, hold) = (end - begin, count(dynamic_count), count(hold_count));
            let (name, declared) = (name(variable), variable.declaration().unwrap_or_else(|| "unknown:0:0".into()));
            let line = format!("{begin:#018x} {target:#018x} {size:<8} {dynamic:<11} {hold:<12} {name} at {declared}");
            print(number, &line);
        }
    }
}
