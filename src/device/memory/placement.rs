//! Gives storage to a construct's new mappings, so that each copy is as aligned as its original.

use super::pool::{Allocator, Pool, Request, Source};
use crate::{
    base::Result,
    map::{Block, Flags, Item, Items, MapType, Reference},
};

/// What `malloc` gives.
const MIN_ALIGNMENT: usize = 16;
/// The widest vector. A variable's alignment up to this is kept even if only a little of the variable is mapped.
const VECTOR: usize = 64;
const PAGE: usize = 4096;
const MAX_ALIGNMENT: usize = 64 << 10;
/// From this many small blocks on, only the alignment that a type can need is kept.
const MANY_BLOCKS: usize = 1024;
/// Larger mappings gain little from sharing a transfer, and waste much when they end.
const LARGEST_PACKED: usize = 32 << 10;

/// From this size on, an extra page hardly counts.
const SMALLEST_STAGGERED: usize = 256 << 10;

/// What suits a device.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// For `omp_target_alloc`.
    pub block_alignment: usize,
    /// A mapping that starts at its base has that alignment too, whatever its original has.
    pub aligns_arrays: bool,
    /// Addresses inside a mapping keep their alignment up to this, even where no type demands it.
    pub inner_alignment: usize,
    /// A large copy lies about half a page off its original. Else the two would compete for the same sets of the
    /// processor's caches, which halves the speed of copying a grid's column.
    pub is_staggered: bool,
    /// If not 0, a construct's small mappings lie side by side in blocks of about this size.
    pub packed_bytes: usize,
}

fn lowest_bit(address: usize) -> usize {
    1 << (address | MAX_ALIGNMENT).trailing_zeros()
}

/// Compilers pass no alignment, but no object is more aligned than the variable or the section that it is in.
fn request_for(begin: usize, size: usize, base: usize, layout: Layout) -> Request {
    // The best alignment of any address in the range.
    let inner = 1 << ((begin.wrapping_sub(1) ^ (begin + size - 1)) | 1).ilog2();
    let of_variable = lowest_bit(base).min(inner.max(VECTOR));
    let alignment = lowest_bit(begin).max(of_variable).max(inner.min(layout.inner_alignment)).max(MIN_ALIGNMENT);
    // Beyond a page, only a type of at least that size can ask for it.
    let alignment = if alignment > PAGE && alignment > size { PAGE } else { alignment };
    if size >= SMALLEST_STAGGERED && layout.is_staggered && alignment < PAGE {
        // Also flip the lowest bit that the alignment leaves free: at exactly half a page, copies are still a fifth
        // slower.
        return Request { size, offset: (begin ^ ((PAGE / 2) | alignment)) % PAGE, alignment: PAGE, host: begin };
    }
    Request { size, offset: begin & (alignment - 1), alignment, host: begin }
}

/// Keeps only the alignment that a type can need, which is at most its size. Among many small objects any more is
/// coincidence, and would take more memory than they do.
fn minimal_request_for(begin: usize, size: usize, base: usize) -> Request {
    let alignment = lowest_bit(begin).max(lowest_bit(base)).min(1 << size.ilog2()).max(MIN_ALIGNMENT);
    Request { size, offset: begin & (alignment - 1), alignment, host: begin }
}

#[inline(always)]
fn request_among(live_blocks: usize, begin: usize, size: usize, base: usize, layout: Layout) -> Request {
    let is_one_of_many = live_blocks >= MANY_BLOCKS && size < PAGE;
    let request =
        if is_one_of_many { minimal_request_for(begin, size, base) } else { request_for(begin, size, base, layout) };
    // The program may pass a whole array to a library, which expects it to be aligned like a block.
    if layout.aligns_arrays && base == begin && (size >= layout.block_alignment || !is_one_of_many) {
        return Request { offset: 0, alignment: request.alignment.max(layout.block_alignment), ..request };
    }
    request
}

fn request(reference: &Reference, items: &dyn Items, layout: Layout, live_blocks: usize) -> Request {
    request_among(live_blocks, reference.begin, reference.size(), items.get(reference.item as usize).base, layout)
}

/// Storage for one item, if that needs neither the driver nor the construct's other items.
#[inline]
pub fn try_store(pool: &Pool, arena: usize, layout: Layout, item: &Item) -> Option<(usize, Block)> {
    let request = |live_blocks| request_among(live_blocks, item.begin, item.size, item.base, layout);
    if layout.packed_bytes == 0 { pool.try_allocate(arena, request) } else { None }
}

/// Whether the new small mappings lie as `store_all` would leave them: in one block, and with nothing else in it. Those
/// that a loop has mapped before do.
#[inline]
pub fn is_packed(pool: &Pool, layout: Layout, references: &mut [Reference]) -> bool {
    let largest = LARGEST_PACKED.min(layout.packed_bytes);
    let (mut block, mut others) = (0..0, 0);
    for reference in
        references.iter_mut().filter(|it| it.flags.intersects(Flags::NEEDS_STORAGE) && it.size() <= largest)
    {
        if reference.lacks_storage() {
            return false;
        } else if block.is_empty() {
            (block, others) = pool.block_around(reference.storage());
        } else if !block.contains(&reference.device()) {
            return false;
        }
        (reference.packed_in, others) = (block.start, others - 1);
    }
    others == 0
}

/// Stores each reference that lacks storage, up to the first failure.
pub fn store_all(
    pool: &Pool,
    arena: usize,
    source: &impl Source,
    layout: Layout,
    references: &mut [Reference],
    items: &dyn Items,
) -> Result<()> {
    let mut allocator = pool.allocator(arena, source);
    if layout.packed_bytes != 0 && pool.may_pack() {
        pack(&mut allocator, layout, references, items)?;
    }
    for reference in references.iter_mut().filter(|reference| reference.lacks_storage()) {
        let request = request(reference, items, layout, allocator.live_blocks());
        let name = || items.get(reference.item as usize).name;
        let (address, block) =
            allocator.allocate(request, 1).map_err(|error| error.asking_for(request.size).about(name()))?;
        reference.store_at(address, block);
    }
    Ok(())
}

/// Places the small mappings side by side, ordered so that what goes in is one run and what comes out is another.
#[inline(never)]
fn pack(
    allocator: &mut Allocator<'_, impl Source>,
    layout: Layout,
    references: &mut [Reference],
    items: &dyn Items,
) -> Result<()> {
    let largest = LARGEST_PACKED.min(layout.packed_bytes);
    let mut small: Vec<&mut Reference> =
        references.iter_mut().filter(|reference| reference.lacks_storage() && reference.size() <= largest).collect();
    small.sort_by_key(|reference| {
        let kind = items.get(reference.item as usize).kind;
        match (kind.contains(MapType::TO), kind.contains(MapType::FROM)) {
            (true, false) => 0,
            // A struct's parent has no direction; its members have.
            (true, true) | (false, false) => 1,
            (false, true) => 2,
        }
    });
    let live_blocks = small.len() + allocator.live_blocks();
    let mut rest = small.as_mut_slice();
    while let Some(first) = rest.first() {
        let name = items.get(first.item as usize).name;
        let mut whole = Request { size: 0, offset: 0, alignment: MIN_ALIGNMENT, host: 0 };
        let mut count = 0;
        for reference in rest.iter_mut().take(u16::MAX.into()) {
            let request = request(reference, items, layout, live_blocks);
            let start = whole.size + (request.offset.wrapping_sub(whole.size) & (request.alignment - 1));
            if count > 0 && start + request.size > layout.packed_bytes {
                break;
            }
            // The place within the block, until there is a block.
            reference.shift = start;
            (whole.size, whole.alignment) = (start + request.size, whole.alignment.max(request.alignment));
            count += 1;
        }
        let (address, block) = allocator.allocate(whole, count).map_err(|error| error.about(name))?;
        let placed = rest.split_off_mut(..usize::from(count)).expect("counted above");
        for reference in placed {
            reference.store_at(address + reference.shift, block);
            reference.packed_in = address;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_copy_is_aligned_like_its_original_but_in_other_cache_sets() {
        let layout = Layout {
            block_alignment: 64,
            aligns_arrays: false,
            inner_alignment: 256,
            is_staggered: true,
            packed_bytes: 0,
        };
        for begin in (1 << 30..(1 << 30) + 2 * PAGE).step_by(8) {
            let Request { offset, alignment, .. } = request_for(begin, SMALLEST_STAGGERED, begin, layout);
            assert!(offset < alignment && alignment >= PAGE, "{begin:#x}");
            assert_eq!(offset % lowest_bit(begin).max(256), begin % lowest_bit(begin).max(256), "{begin:#x}");
            let is_apart = offset % PAGE != begin % PAGE;
            assert_eq!(is_apart, !begin.is_multiple_of(PAGE), "{begin:#x}");
        }
    }
}
