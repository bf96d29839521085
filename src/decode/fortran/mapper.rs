//! Flang's mappers. It generates one for every derived type, also where a plain copy would do.

use crate::{
    decode::{
        clauses::RawItem,
        mapper::{Mapper, for_each_component},
    },
    mapping::Clauses,
    registry,
};
use omptarget_ffi as ffi;
use std::ops::Range;

const DIRECTIONS: u64 = ffi::TGT_MAP_TO | ffi::TGT_MAP_FROM;
/// Padding is narrower than this. A component that a generated mapper leaves out is a descriptor, which is wider.
const WIDEST_ALIGNMENT: usize = 16;

/// A component of a generated mapper that holds data and is no descriptor. Those of a user's mapper are not implicit.
fn is_plain_data(raw: &RawItem) -> bool {
    raw.bits & !(DIRECTIONS | ffi::TGT_MAP_MEMBER_OF | ffi::TGT_MAP_TARGET_PARAM) == ffi::TGT_MAP_IMPLICIT
        && raw.has(DIRECTIONS)
        && (raw.has(ffi::TGT_MAP_MEMBER_OF) || raw.base == raw.begin)
}

/// Whether a component only says that the next ones share a mapping: a record's parent, or an array's span.
fn is_span(raw: &RawItem, whole: &RawItem) -> bool {
    let is_marked = raw.has(ffi::TGT_MAP_TARGET_PARAM) || raw.has(ffi::TGT_MAP_IMPLICIT) && whole.has(DIRECTIONS);
    is_marked
        && !raw.has(DIRECTIONS | ffi::TGT_MAP_ALWAYS | ffi::TGT_MAP_PTR_AND_OBJ | ffi::TGT_MAP_ATTACH)
        && raw.base == raw.begin
}

/// Shows `keep` the mapper's components, with each run of plain data as one and without the spans that lie in another.
///
/// # Safety
/// `mapper` is the compiler's mapper for `whole`.
unsafe fn walk(mapper: Mapper, whole: &RawItem, mut keep: impl FnMut(RawItem)) {
    let (mut span, mut run): (Range<usize>, Option<RawItem>) = (0..0, None);
    let mut each = |raw: RawItem| {
        if is_span(&raw, whole) && span.start <= raw.begin && raw.range().end <= span.end {
            return;
        }
        if let Some(run) = run.as_mut().filter(|run| (run.bits ^ raw.bits) & DIRECTIONS == 0)
            && is_plain_data(&raw)
            && raw.begin.wrapping_sub(run.range().end) < WIDEST_ALIGNMENT
            && span.start <= run.begin
            && raw.range().end <= span.end
        {
            run.size = (raw.range().end - run.begin) as i64;
            return;
        }
        run.take().into_iter().for_each(&mut keep);
        if !raw.has(DIRECTIONS | ffi::TGT_MAP_ALWAYS | ffi::TGT_MAP_ATTACH) {
            span = raw.range();
        }
        if is_plain_data(&raw) { run = Some(raw) } else { keep(raw) }
    };
    // SAFETY: the mapper is `whole`'s.
    unsafe { for_each_component(mapper, whole, &mut each) };
    run.into_iter().for_each(keep);
}

/// # Safety
/// As for `walk`.
pub unsafe fn components(mapper: Mapper, whole: &RawItem) -> Vec<RawItem> {
    let mut all = Vec::new();
    // SAFETY: the mapper is `whole`'s.
    unsafe { walk(mapper, whole, |raw| all.push(raw)) };
    all
}

/// Whether the mapper names every byte of its item but the padding, and nothing else. A generated mapper has no
/// branch on the data, so one call answers for all later ones.
///
/// # Safety
/// As for `walk`, and `whole` has at least one element.
pub unsafe fn is_flat(mapper: Mapper, whole: &RawItem, clauses: &mut Clauses) -> bool {
    let known = &mut clauses.mappers;
    if known.epoch != registry::epoch() {
        known.epoch = registry::epoch();
        known.is_flat.clear();
    }
    *known.is_flat.entry(mapper as usize).or_insert_with(|| {
        let probe = RawItem { base: whole.begin, bits: DIRECTIONS, ..*whole };
        let (mut runs, mut is_all_plain) = (0, true);
        let judge = |raw: RawItem| {
            let covers = raw.begin == probe.begin && probe.range().end.wrapping_sub(raw.range().end) < WIDEST_ALIGNMENT;
            let is_run = is_plain_data(&raw) && raw.bits & DIRECTIONS == DIRECTIONS;
            runs += usize::from(is_run);
            is_all_plain &= covers && (is_run || is_span(&raw, &probe));
        };
        // SAFETY: the probe has the bytes of `whole`, and a mapper only reads them.
        unsafe { walk(mapper, &probe, judge) };
        is_all_plain && runs == 1
    })
}
