//! Flang's mappers. It generates one for every derived type, also where a plain copy would do.

use super::descriptor::Descriptor;
use crate::abi::decode::list::Clauses;
use crate::{
    abi::decode::{
        clauses::RawItem,
        mapper::{Mapper, for_each_component},
    },
    base::epoch,
};
use omptarget_ffi as ffi;
use std::{collections::BTreeMap, ops::Range, ptr};

const DIRECTIONS: u64 = ffi::TGT_MAP_TO | ffi::TGT_MAP_FROM;
/// Padding is narrower than this. A component that a generated mapper leaves out is a descriptor, which is wider.
const WIDEST_ALIGNMENT: usize = 16;

/// A component of a generated mapper that holds data and is no descriptor. Those of a user's mapper are not implicit.
fn is_plain_data(raw: &RawItem) -> bool {
    raw.bits & !(DIRECTIONS | ffi::TGT_MAP_MEMBER_OF | ffi::TGT_MAP_TARGET_PARAM) == ffi::TGT_MAP_IMPLICIT
        && raw.has(DIRECTIONS)
        && (raw.has(ffi::TGT_MAP_MEMBER_OF) || raw.base == raw.begin)
}

/// Whether a component may only say that the next ones share a mapping, as a record's parent or an array's span does.
fn is_span(raw: &RawItem) -> bool {
    !raw.has(DIRECTIONS | ffi::TGT_MAP_ALWAYS | ffi::TGT_MAP_ATTACH)
}

/// Whether a component is plain data, and all of `range` but its padding.
fn fills(raw: &RawItem, range: &Range<usize>, directions: u64) -> bool {
    is_plain_data(raw)
        && raw.bits & DIRECTIONS == directions
        && raw.begin == range.start
        && range.end.wrapping_sub(raw.range().end) < WIDEST_ALIGNMENT
}

/// Passes components on to `keep`, with each run of plain data as one, and without the parents within such a run.
struct Joiner<F> {
    keep: F,
    /// The last span that was kept.
    span: Range<usize>,
    run: Option<RawItem>,
    /// A span within that, which is dropped if plain data fills its start.
    parent: Option<RawItem>,
}

impl<F: FnMut(RawItem)> Joiner<F> {
    #[inline]
    fn take(&mut self, raw: RawItem) {
        let is_inside = self.span.start <= raw.begin && raw.range().end <= self.span.end;
        let begins_parent = self.parent.is_none_or(|parent| parent.begin == raw.begin && parent.size >= raw.size);
        if is_inside && begins_parent && is_span(&raw) && raw.base == raw.begin && !raw.has(ffi::TGT_MAP_PTR_AND_OBJ) {
            self.parent.get_or_insert(raw);
        } else if is_inside && begins_parent && is_plain_data(&raw) {
            self.parent = None;
            match &mut self.run {
                Some(run)
                    if (run.bits ^ raw.bits) & DIRECTIONS == 0
                        && raw.begin.wrapping_sub(run.range().end) < WIDEST_ALIGNMENT =>
                {
                    run.size = (raw.range().end - run.begin) as i64;
                }
                run => run.replace(raw).into_iter().for_each(&mut self.keep),
            }
        } else {
            self.flush();
            if is_span(&raw) {
                self.span = raw.range();
            }
            (self.keep)(raw);
        }
    }

    fn flush(&mut self) {
        self.run.take().into_iter().chain(self.parent.take()).for_each(&mut self.keep);
    }
}

/// # Safety
/// `mapper` is the compiler's mapper for `whole`.
unsafe fn walk(mapper: Mapper, whole: &RawItem, keep: impl FnMut(RawItem)) {
    let mut joiner = Joiner { keep, span: 0..0, run: None, parent: None };
    // SAFETY: the mapper is `whole`'s.
    unsafe { for_each_component(mapper, whole, &mut |raw| joiner.take(raw)) };
    joiner.flush();
}

/// What a thread has learnt of mappers.
#[derive(Debug, Clone, Default)]
pub struct KnownMappers {
    /// In which they were learnt, since a library that is closed takes its mappers along.
    epoch: u64,
    /// By a mapper's address, whether it does no more than a plain copy.
    is_flat: BTreeMap<usize, bool>,
    /// By a mapper's address, the size of its last item, and where that had descriptors of arrays that are flat.
    flat_arrays: BTreeMap<usize, (usize, Vec<usize>)>,
}

fn known(clauses: &mut Clauses) -> &mut KnownMappers {
    let epoch = epoch::current();
    if clauses.mappers.epoch != epoch {
        clauses.mappers = KnownMappers { epoch, ..KnownMappers::default() };
    }
    &mut clauses.mappers
}

/// A mapper cannot be stopped from walking an array component. So where an earlier call has found one flat, it gets a
/// copy of the item in which that array has one element; the true descriptor then gives the rest.
///
/// # Safety
/// As for `walk`.
pub unsafe fn components(mapper: Mapper, whole: &RawItem, clauses: &mut Clauses) -> Vec<RawItem> {
    let (range, mut all) = (whole.range(), Vec::new());
    let (size, flat_arrays) = known(clauses).flat_arrays.entry(mapper as usize).or_default();
    if *size != range.len() {
        *size = range.len();
        flat_arrays.clear();
    }
    if flat_arrays.is_empty() {
        // SAFETY: the mapper is `whole`'s.
        unsafe { walk(mapper, whole, |raw| all.push(raw)) };
    } else {
        let mut copy = vec![0u128; range.len().div_ceil(size_of::<u128>())];
        let start = copy.as_mut_ptr() as usize;
        let original = |address: usize| match address.wrapping_sub(start) {
            offset if offset < range.len() => range.start + offset,
            _ => address,
        };
        // SAFETY: the item is records in the program's memory, and the copy has room for them and is as aligned as any.
        // This mapper has had a descriptor at each offset in an item of this size.
        unsafe {
            ptr::copy_nonoverlapping(range.start as *const u8, start as *mut u8, range.len());
            flat_arrays.iter().for_each(|offset| Descriptor::keep_one_element(start + offset..start + range.len()));
            let keep = |raw: RawItem| all.push(RawItem { base: original(raw.base), begin: original(raw.begin), ..raw });
            walk(
                mapper,
                &RawItem { base: whole.base.wrapping_sub(range.start).wrapping_add(start), begin: start, ..*whole },
                keep,
            );
        }
    }
    if whole.has(DIRECTIONS) {
        flat_arrays.clear();
        let is_flat_array = |index: &usize| {
            let (descriptor, span, after) = (&all[index - 1], &all[*index], all.get(index + 2));
            descriptor.has(ffi::TGT_MAP_IMPLICIT)
                && descriptor.begin == span.base
                && range.contains(&span.base)
                && !range.contains(&span.begin)
                && is_span(span)
                && fills(&all[index + 1], &span.range(), whole.bits & DIRECTIONS)
                && after.is_none_or(|after| after.has(ffi::TGT_MAP_ATTACH) || !span.range().contains(&after.begin))
        };
        flat_arrays
            .extend((1..all.len().saturating_sub(1)).filter(is_flat_array).map(|index| all[index].base - range.start));
    }
    all
}

/// Whether the mapper names every byte of its item but the padding, and nothing else. A generated mapper has no
/// branch on the data, so one call answers for all later ones.
///
/// # Safety
/// As for `walk`, and `whole` has at least one element.
pub unsafe fn is_flat(mapper: Mapper, whole: &RawItem, clauses: &mut Clauses) -> bool {
    *known(clauses).is_flat.entry(mapper as usize).or_insert_with(|| {
        let probe = RawItem { base: whole.begin, bits: DIRECTIONS, ..*whole };
        let (mut count, mut is_all_plain, mut is_filled) = (0, true, false);
        // At most a span, and then one run.
        let judge = |raw: RawItem| {
            is_filled = fills(&raw, &probe.range(), DIRECTIONS);
            is_all_plain &= is_filled || count == 0 && is_span(&raw) && raw.begin == probe.begin;
            count += 1;
        };
        // SAFETY: the probe has the bytes of `whole`, and a mapper only reads them.
        unsafe { walk(mapper, &probe, judge) };
        is_all_plain && is_filled
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{abi::decode::Expansion, base::Name};
    use std::{cell::Cell, ffi::c_void};

    const RECORD: usize = 48;
    const GENERATED: u64 = ffi::TGT_MAP_IMPLICIT;

    thread_local! {
        static RECORDS_WALKED: Cell<usize> = const { Cell::new(0) };
    }

    /// As Flang 22 emits it, for a record with a component of 4 bytes and one from `SECOND` to its end.
    unsafe extern "C" fn mapper<const SECOND: usize, const MARK: u64>(
        handle: *mut c_void,
        base: *mut c_void,
        begin: *mut c_void,
        size: i64,
        bits: i64,
        _name: ffi::map_name_t,
    ) {
        // SAFETY: the handle is the one that the runtime has passed, and no component is a pointee.
        let push = |base, begin, size: usize, bits| unsafe {
            (*handle.cast::<Expansion<'_>>()).push(base, begin, size as i64, bits, Name::default())
        };
        let (begin, member) = (begin as usize, bits as u64 & DIRECTIONS | MARK | 1 << 48);
        push(base as usize, begin, size as usize, ffi::TGT_MAP_IMPLICIT);
        for record in (begin..begin + size as usize).step_by(RECORD) {
            RECORDS_WALKED.set(RECORDS_WALKED.get() + 1);
            push(record, record, RECORD, 0);
            push(record, record, 4, member);
            push(record, record + SECOND, RECORD - SECOND, member);
        }
    }

    fn judge(mapper: Mapper, clauses: &mut Clauses) -> bool {
        let whole =
            RawItem { base: 1 << 20, begin: 1 << 20, size: 100 * RECORD as i64, bits: 0, name: Name::default() };
        // SAFETY: the mappers read no memory.
        unsafe { is_flat(mapper, &whole, clauses) }
    }

    #[test]
    fn a_mapper_that_only_copies_is_walked_once() {
        let mut clauses = Clauses::default();
        assert!((0..5).all(|_| judge(mapper::<8, GENERATED>, &mut clauses)));
        assert_eq!(RECORDS_WALKED.get(), 100);
    }

    /// For a record that is one allocatable array of those records.
    unsafe extern "C" fn outer_mapper(
        handle: *mut c_void,
        _base: *mut c_void,
        begin: *mut c_void,
        size: i64,
        bits: i64,
        name: ffi::map_name_t,
    ) {
        let (record, member) = (begin as usize, GENERATED | 1 << 48);
        // SAFETY: the handle is the runtime's, and the item is a descriptor of rank 1.
        unsafe {
            let (expansion, words) = (&mut *handle.cast::<Expansion<'_>>(), *begin.cast::<[usize; 6]>());
            expansion.push(record, record, size, 0, Name::default());
            expansion.push(record, record, size, (ffi::TGT_MAP_TO | ffi::TGT_MAP_ALWAYS) | member, Name::default());
            mapper::<8, GENERATED>(handle, begin, words[0] as _, (words[4] * RECORD) as i64, bits, name);
        }
    }

    #[test]
    fn a_flat_component_is_walked_whole_once() {
        let header = usize::from_ne_bytes([20240719i32.to_ne_bytes(), [1, 42, 2, 0]].concat().try_into().unwrap());
        let descriptor: [usize; 6] = [1 << 20, RECORD, header, 1, 1000, RECORD];
        let (begin, mut clauses) = (descriptor.as_ptr() as usize, Clauses::default());
        let whole = RawItem { base: begin, begin, size: 48, bits: DIRECTIONS, name: Name::default() };
        for _ in 0..5 {
            // SAFETY: the mapper reads only the descriptor.
            let all = unsafe { components(outer_mapper, &whole, &mut clauses) };
            assert_eq!((all[1].begin, all[2].base, all[2].begin), (begin, begin, 1 << 20));
        }
        assert_eq!(RECORDS_WALKED.get(), 1000 + 4);
    }

    #[test]
    fn one_that_leaves_a_descriptor_out_or_is_the_programs_is_not_flat() {
        let mut clauses = Clauses::default();
        assert!(!judge(mapper::<32, GENERATED>, &mut clauses));
        assert!(!judge(mapper::<4, 0>, &mut clauses));
    }
}
