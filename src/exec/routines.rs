//! The device memory routines for blocks and associations.

use crate::{
    base::{Cause, Error, Name, Result, RunAhead, SETTINGS, Span, host_memory, shards},
    device::{
        Device, MemoryKind, device_table,
        memory::{ARENAS, Freed, Memory, UserBlock},
        registry,
    },
    events::{self, Caller, Event},
    map::{Item, MapType, Mapping, Origin, Plan},
};
use omptarget_support::lock::Backoff;

/// Picks a thread's arena by its stack address, which is quicker to read than thread-local storage.
#[inline]
fn arena() -> usize {
    let local = 0u8;
    shards::spread(&raw const local as usize >> 20, ARENAS)
}

/// The fast path of `allocate`.
#[inline]
pub fn try_allocate(device: &Device, kind: MemoryKind, size: usize) -> Option<usize> {
    let (pool, alignment) = (device.memory(kind).pool, device.layout().block_alignment);
    if events::is_active() { None } else { pool.allocate_recent(arena(), size, alignment) }
}

pub fn allocate(caller: Caller, device: &'static Device, kind: MemoryKind, size: usize) -> Result<usize> {
    let memory = device.memory(kind);
    events::emit(|| Event::Allocating { device: device.number(), caller });
    let address = memory.pool.allocator(arena(), &memory).allocate_user(size, device.layout().block_alignment);
    let address = address.map_err(|error| error.asking_for(size))?;
    let is_host_accessible = kind != MemoryKind::Device;
    // The block may have been a mapping's, whose kernels are still queued.
    if !is_host_accessible && SETTINGS.run_ahead == RunAhead::On {
        device.finish_backlog();
    }
    events::emit(|| Event::Allocated { device: device.number(), caller, is_host_accessible, address, size });
    Ok(address)
}

/// The fast path of `free`. Returns false if it has done nothing.
#[inline]
pub fn try_free(device: &Device, kind: MemoryKind, address: usize) -> bool {
    !events::is_active() && device.memory(kind).pool.free_recent(arena(), address)
}

/// Takes a block of any kind: old libomp frees all kinds through one routine.
pub fn free(caller: Caller, device: &'static Device, address: usize) -> Result<()> {
    // The event comes first, or another thread's allocation of the block could be reported before it.
    if events::is_active()
        && matches!(describe(device, address), Some(UserBlock::Live { start, .. }) if start == address)
    {
        events::send(&Event::Freed { device: device.number(), caller, address });
    }
    let free = |memory: Memory<'_>| memory.pool.allocator(arena(), &memory).free_user(address);
    let defer = |kind| {
        let found = describe_in(device, kind, address)?;
        if let UserBlock::Live { start, size } = found
            && start == address
        {
            device.free_after_other_libraries(Freed::Block { kind, start, size });
        }
        Some(found)
    };
    let may_be_in_use = device.driver().can_synchronize_device();
    let found = MemoryKind::ALL
        .into_iter()
        .find_map(|kind| if may_be_in_use { defer(kind) } else { free(device.memory(kind)) });
    let reason = match found {
        Some(UserBlock::Live { start, .. }) if start == address => return Ok(()),
        Some(UserBlock::Live { start, .. }) => format!("it points into the block at {start:#x}, not at its start"),
        Some(UserBlock::Mapped) => "it holds mapped data, which exit data releases".into(),
        Some(UserBlock::Free) => "it has been freed already".into(),
        None => belongs_elsewhere(address)
            .unwrap_or_else(|| "omp_target_alloc did not give it, or it has been freed already".into()),
    };
    Err(Cause::BadFree { address, device: device.number(), reason }.into())
}

fn describe(device: &Device, address: usize) -> Option<UserBlock> {
    MemoryKind::ALL.into_iter().find_map(|kind| describe_in(device, kind, address))
}

fn describe_in(device: &Device, kind: MemoryKind, address: usize) -> Option<UserBlock> {
    device.memory(kind).pool.describe(address).map(|block| match block {
        UserBlock::Live { start, .. } if device.quarantine().holds(start) => UserBlock::Free,
        block => block,
    })
}

/// Says which device's memory an address is in, if any.
pub fn belongs_elsewhere(address: usize) -> Option<String> {
    device_table::started()
        .find(|device| describe(device, address).is_some())
        .map(|owner| format!("it belongs to device {}", owner.number()))
}

/// Checks a range against the block that `pointer` is in. Memory from elsewhere is not checked.
pub fn check_device_range(device: &Device, pointer: usize, offset: usize, size: usize) -> Result<()> {
    let first = pointer.wrapping_add(offset);
    // A mapped section's base pointer may lie anywhere; its first byte may not.
    match (describe(device, pointer), if offset == 0 { None } else { describe(device, first) }) {
        (_, Some(UserBlock::Mapped)) => Ok(()),
        (Some(UserBlock::Live { start, size: block_size }), _) => {
            let offset = offset.saturating_add(pointer.wrapping_sub(start));
            let fits = offset.checked_add(size).is_some_and(|end| end <= block_size);
            if fits { Ok(()) } else { Err(Cause::PastBlock { block: start, block_size, offset, size }.into()) }
        }
        (Some(UserBlock::Free), at_first) if offset == 0 || at_first == Some(UserBlock::Free) => {
            Err(Cause::FreedBlock(first).into())
        }
        _ => Ok(()),
    }
}

pub fn mapped_address(caller: Caller, device: &'static Device, host: usize) -> Option<usize> {
    let mapping = device.table().view().lookup(host)?;
    let address = mapping.translate(host);
    device.expose(&mapping);
    events::emit(|| Event::AddressQueried { device: device.number(), caller, address });
    Some(address)
}

/// For the items of an entry's `use_device_ptr` and `use_device_addr`.
#[inline(never)]
pub fn expose_returned(device: &Device, items: &[Item], plan: &Plan) {
    for item in items.iter().filter(|item| item.kind.contains(MapType::RETURNED) && item.reference != 0) {
        let mapping = device.table().view().lookup(plan.references[item.reference as usize].begin);
        mapping.inspect(|mapping| device.expose(mapping));
    }
}

pub fn is_host_memory(address: usize, size: usize) -> bool {
    address.checked_add(size.max(1)).is_some_and(|end| host_memory::is_mapped(&(address..end)))
}

pub fn is_accessible(device: &Device, address: usize, size: usize) -> bool {
    let sees_host = device.properties().sees_host || registry::requires_unified_memory();
    match describe(device, address) {
        Some(_) => check_device_range(device, address, 0, size).is_ok(),
        None => sees_host && is_host_memory(address, size) || device.driver().is_accessible(address, size),
    }
}

pub fn associate(device: &'static Device, host: usize, size: usize, block: usize, offset: usize) -> Result<()> {
    let end = host.checked_add(size).filter(|_| host != 0 && block != 0 && size != 0);
    let end = end.ok_or_else(|| {
        Error::bad_argument("both pointers and the size must be other than 0, and the range must not wrap")
    })?;
    check_device_range(device, block, offset, size)?;
    let mapping = Mapping::permanent(host..end, block.wrapping_add(offset), Name::default(), Origin::Association);
    let added = device.table().view().add(mapping);
    match added {
        Ok(()) => events::emit(|| Event::Associated { device: device.number(), mapping: &mapping }),
        Err(other) if (other.begin, other.end, other.device) == (host, end, mapping.device) => {}
        Err(other) => {
            let (wanted, mapped) = (Span(host..end), Span(other.begin..other.end));
            let text = format!("{wanted} overlaps {mapped}, which has other device memory already");
            return Err(Error::bad_argument(text).about(other.name));
        }
    }
    Ok(())
}

pub fn disassociate(device: &'static Device, host: usize) -> Result<()> {
    let is_removable =
        |mapping: &Mapping| mapping.origin == Origin::Association && mapping.begin == host && mapping.hold_count == 0;
    let (number, mut backoff) = (device.number(), Backoff::default());
    loop {
        let found = device.table().view().remove_if(host, |mapping| is_removable(mapping) && !mapping.is_in_use());
        match found {
            Some((mapping, true)) => {
                events::emit(|| Event::Disassociated { device: number, mapping: &mapping });
                return Ok(());
            }
            Some((mapping, _)) if is_removable(&mapping) => {
                super::exit::before_pause(device);
                backoff.pause()
            }
            Some((mapping, _)) if mapping.hold_count != 0 => {
                let text = "Trying to disassociate a pointer with a non-zero hold reference count";
                return Err(Error::bad_argument(text).about(mapping.name));
            }
            _ => return Err(Error::bad_argument(format_args!("{host:#x} is not associated on device {number}"))),
        }
    }
}
