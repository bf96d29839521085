//! Parts of one object must share a mapping, since a kernel reaches them all from one address.
//!
//! Clang precedes a struct's members with a parent that is meant to span them. It compares members by their outermost
//! field alone, so the parent may be too short, have a negative size, or run from one object into another.

use super::clauses::RawItem;
use crate::map::WORD;
use omptarget_ffi as ffi;
use std::ops::Range;

pub(super) fn hull(one: Option<Range<usize>>, other: Range<usize>) -> Option<Range<usize>> {
    match one {
        _ if other.is_empty() => one,
        Some(one) => Some(one.start.min(other.start)..one.end.max(other.end)),
        None => Some(other),
    }
}

/// Where the member lies in its struct: a pointee lies elsewhere, but its pointer does not.
fn place_of(member: &RawItem) -> Range<usize> {
    if member.has(ffi::TGT_MAP_PTR_AND_OBJ) { member.base..member.base.saturating_add(WORD) } else { member.range() }
}

/// What a parent should span. `members` is not empty.
pub(super) fn span(parent: &RawItem, members: impl Iterator<Item = RawItem>) -> Option<Range<usize>> {
    let mut members = members.filter(|member| !member.has(ffi::TGT_MAP_LITERAL | ffi::TGT_MAP_ATTACH)).peekable();
    let first = members.peek()?;
    // Up to Clang 21, for `table[i]->x` and a global's `p->x`, the parent's base is the address of the pointer. The
    // first member is then that pointer, or one on the way to it.
    let is_indirect = place_of(first).start == parent.base && parent.begin != parent.base
        || !first.has(ffi::TGT_MAP_PTR_AND_OBJ) && first.base != parent.base;
    if is_indirect { indirect_span(parent, members) } else { direct_span(parent, members) }
}

fn direct_span(parent: &RawItem, members: impl Iterator<Item = RawItem>) -> Option<Range<usize>> {
    let (mut span, mut elsewhere) = (hull(None, parent.range()), 0..0);
    for member in members {
        let is_pointee = member.has(ffi::TGT_MAP_PTR_AND_OBJ);
        let belongs = if is_pointee { !elsewhere.contains(&member.base) } else { member.base == parent.base };
        if belongs {
            span = hull(span, place_of(&member));
        }
        if is_pointee || !belongs {
            elsewhere = member.range();
        }
    }
    span
}

/// The members of `table[j]` are in the same list, but they are another object's.
fn indirect_span(parent: &RawItem, members: impl Iterator<Item = RawItem>) -> Option<Range<usize>> {
    let (mut span, mut follows_pointer) = (None, false);
    for member in members {
        if member.has(ffi::TGT_MAP_PTR_AND_OBJ) && member.base == parent.base {
            span = hull(span, member.range());
        } else if member.has(ffi::TGT_MAP_PTR_AND_OBJ) && follows_pointer {
            span = hull(span, place_of(&member));
        }
        follows_pointer = !member.has(ffi::TGT_MAP_PTR_AND_OBJ) && member.begin == parent.base;
    }
    span
}

/// Whether an item is only the pointer that leads to the next. Up to Clang 21 it has the next one's map type.
pub(super) fn is_base_pointer(raw: &RawItem, next: &RawItem, parent: Option<RawItem>) -> bool {
    let leads_to_parent = parent.is_some_and(|parent| parent.base == raw.begin && parent.begin != parent.base);
    raw.size == WORD as i64
        && !raw.has(ffi::TGT_MAP_PTR_AND_OBJ)
        && next.has(ffi::TGT_MAP_PTR_AND_OBJ)
        && (next.base == raw.begin || leads_to_parent)
}
