//! Finds the descriptors among Flang's items. For one at `d`, of `n` bytes, the releases emit:
//!
//! | Flang | The descriptor | Its data |
//! |---|---|---|
//! | 21 | `(d, n)`, `(d, 8)` | Next, as a pointee of `d` |
//! | 22 | The same, but a variable's `(d, n)` is split into `(d, 0)` and `(d + 8, n - 8)` | The same |
//! | 23 | `(d, n)` | Next, and no member. Somewhere an `ATTACH` links the two |
//!
//! With `use_device_addr` alone, `(d, n)` has size 0, and only the parent has the size.

use crate::{abi::decode::clauses::RawItem, base::host_memory::NULL_PAGE, map::WORD};
use omptarget_ffi as ffi;
use smallvec::SmallVec;
use std::ops::Range;

/// A descriptor and its data, by their places in the list.
#[derive(Debug, Clone)]
pub struct Pair {
    /// The first of the descriptor's items. They run up to the data's.
    pub first: usize,
    pub data: usize,
    pub descriptor: Range<usize>,
    /// False for `attach(never)`.
    pub attaches: bool,
}

impl Pair {
    pub fn is_split(&self) -> bool {
        self.data - self.first == 3
    }
}

pub type Pairs = SmallVec<[Pair; 16]>;

/// Adds them to `pairs` in the order of the list. Gives the `ATTACH` items that belong to none.
pub fn find_pairs(raws: &[RawItem], pairs: &mut Pairs) -> Vec<usize> {
    let key = |attachment: &(usize, bool)| (raws[attachment.0].begin, raws[attachment.0].base);
    // Each with whether it has been used.
    let mut attachments = SmallVec::<[(usize, bool); 16]>::new();
    for (index, _) in raws.iter().enumerate().filter(|(_, raw)| raw.has(ffi::TGT_MAP_ATTACH)) {
        attachments.push((index, false));
    }
    attachments.sort_unstable_by_key(key);
    for (data, raw) in raws.iter().enumerate().skip(1) {
        let before = &raws[data - 1];
        if raw.has(ffi::TGT_MAP_PTR_AND_OBJ) {
            if let Some(pair) = pointee_pair(raws, data) {
                pairs.push(pair);
            }
        } else if is_data_after(raw, before) && raws.get(data + 1).is_none_or(|next| next.parent() != Some(data)) {
            // For a `declare target link` variable, the base is the pointer to the descriptor.
            let mut attaches = false;
            for base in [before.begin, raw.base] {
                let mut place = attachments.partition_point(|it| key(it) < (raw.begin, base));
                while attachments.get(place).is_some_and(|it| key(it) == (raw.begin, base)) {
                    attaches = true;
                    if std::mem::replace(&mut attachments[place].1, true) {
                        break;
                    }
                    place += 1;
                }
            }
            if let Some(descriptor) = sized(raws, data - 1) {
                pairs.push(Pair { first: data - 1, data, descriptor, attaches });
            }
        }
    }
    attachments.iter().filter(|(_, is_used)| !is_used).map(|(index, _)| *index).collect()
}

fn is_data_after(raw: &RawItem, before: &RawItem) -> bool {
    const NEVER_DATA: u64 =
        ffi::TGT_MAP_MEMBER_OF | ffi::TGT_MAP_ATTACH | ffi::TGT_MAP_TARGET_PARAM | ffi::TGT_MAP_LITERAL;
    !raw.has(NEVER_DATA)
        && before.has(ffi::TGT_MAP_MEMBER_OF)
        && !before.has(ffi::TGT_MAP_PTR_AND_OBJ)
        && raw.base == before.base
        && raw.begin != raw.base
}

/// The descriptor that one item covers.
fn sized(raws: &[RawItem], index: usize) -> Option<Range<usize>> {
    let raw = &raws[index];
    let parent = raw.parent().and_then(|parent| raws.get(parent)).filter(|parent| parent.begin == raw.begin);
    let range = if raw.size == 0 { parent?.range() } else { raw.range() };
    is_plausible(&range).then_some(range)
}

fn is_plausible(descriptor: &Range<usize>) -> bool {
    descriptor.start >= NULL_PAGE
        && (2 * WORD..=4096).contains(&descriptor.len())
        && descriptor.len().is_multiple_of(WORD)
}

fn pointee_pair(raws: &[RawItem], data: usize) -> Option<Pair> {
    let start = raws[data].base;
    let (address, rest) = (&raws[data - 1], raws.get(data.checked_sub(2)?)?);
    if (address.begin, address.size) != (start, WORD as i64) {
        return None;
    }
    let (first, descriptor) = match rest.begin.wrapping_sub(start) {
        0 => (data - 2, sized(raws, data - 2)?),
        WORD => (data.checked_sub(3).filter(|&first| raws[first].begin == start)?, start..rest.range().end),
        _ => return None,
    };
    is_plausible(&descriptor).then_some(Pair { first, data, descriptor, attaches: true })
}
