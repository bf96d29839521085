//! A digest of each part of a mapping, from when its host and device copies were last equal. Comparing either copy with
//! the digests shows whether it has changed since.

use rustc_hash::FxHasher;
use std::{hash::Hasher, ops::Range};

/// Bounds the memory for a large mapping.
const MAX_PARTS: usize = 1024;
const MIN_PART_BYTES: usize = 4;
/// How much is fetched at once to be compared, unless one part is larger.
const FETCH_BYTES: usize = 256 << 10;

/// The two copies are not known to have been the same.
const UNKNOWN: u32 = 0;
/// It holds an attached pointer, so the two copies always differ.
const POINTER: u32 = 1;

/// One that comes out as `UNKNOWN` or `POINTER` only hides a change in its part.
#[inline]
fn digest(bytes: &[u8]) -> u32 {
    if let Ok(word) = bytes.try_into() {
        return u32::from_ne_bytes(word) ^ 0x9e37_79b9;
    }
    let mut hasher = FxHasher::default();
    hasher.write(bytes);
    let hash = hasher.finish();
    (hash ^ hash >> 32) as u32
}

/// Calls `visit` with each of the items and the digest of the part that goes with it.
#[inline]
fn for_each_part<T>(items: impl Iterator<Item = T>, bytes: &[u8], part_bytes: usize, mut visit: impl FnMut(T, u32)) {
    // With a constant size, the loop is vectorised.
    match bytes.as_chunks::<MIN_PART_BYTES>() {
        (words, []) if part_bytes == MIN_PART_BYTES => {
            items.zip(words).for_each(|(item, word)| visit(item, digest(word)))
        }
        _ => items.zip(bytes.chunks(part_bytes)).for_each(|(item, part)| visit(item, digest(part))),
    }
}

/// Ranges are offsets in the mapping.
pub struct Digests {
    size: usize,
    part_bytes: usize,
    /// Empty until something is known.
    digests: Vec<u32>,
}

impl Digests {
    pub fn new(size: usize) -> Self {
        Self { size, part_bytes: size.div_ceil(MAX_PARTS).max(1).next_multiple_of(MIN_PART_BYTES), digests: Vec::new() }
    }

    fn part(&self, index: usize) -> Range<usize> {
        index * self.part_bytes..((index + 1) * self.part_bytes).min(self.size)
    }

    fn indices(&self, range: &Range<usize>) -> Range<usize> {
        range.start / self.part_bytes..range.end.min(self.size).div_ceil(self.part_bytes)
    }

    fn set(&mut self, range: &Range<usize>, value: u32) {
        self.digests.resize(self.size.div_ceil(self.part_bytes), UNKNOWN);
        let indices = self.indices(range);
        let digests = self.digests.get_mut(indices).unwrap_or_default();
        digests.iter_mut().for_each(|digest| *digest = if *digest == POINTER { POINTER } else { value });
    }

    /// Both copies now hold `bytes` at `offset`.
    pub fn record(&mut self, offset: usize, bytes: &[u8]) {
        let end = (offset + bytes.len()).min(self.size);
        self.forget(&(offset..end));
        let first = offset.div_ceil(self.part_bytes);
        let whole = first * self.part_bytes..if end == self.size { end } else { end - end % self.part_bytes };
        let Some(bytes) = bytes.get(whole.start - offset..whole.end.saturating_sub(offset)) else { return };
        for_each_part(self.digests[first..].iter_mut(), bytes, self.part_bytes, |old, new| {
            *old = if *old == POINTER { POINTER } else { new };
        });
    }

    pub fn forget(&mut self, range: &Range<usize>) {
        self.set(range, UNKNOWN);
    }

    pub fn attach(&mut self, range: &Range<usize>) {
        self.set(range, POINTER);
    }

    pub fn has_never_been_copied(&self) -> bool {
        self.digests.is_empty()
    }

    /// Whether a change in any part would show.
    pub fn is_all_known(&self) -> bool {
        !self.digests.is_empty() && !self.digests.contains(&UNKNOWN)
    }

    /// False if the part at the offset holds a pointer, or `bytes_of` shows that it has changed.
    pub fn is_unchanged<'a>(&self, offset: usize, bytes_of: impl FnOnce(Range<usize>) -> &'a [u8]) -> bool {
        let index = offset / self.part_bytes;
        match self.digests.get(index) {
            None | Some(&UNKNOWN) => true,
            Some(&known) => known != POINTER && known == digest(bytes_of(self.part(index))),
        }
    }

    /// The changed runs of parts in the range. `fetch` reads the copy to compare, and gives false on failure. The
    /// search stops as soon as it has `max` runs, so the last may be cut short.
    pub fn changes(
        &self,
        range: &Range<usize>,
        max: usize,
        mut fetch: impl FnMut(usize, &mut [u8]) -> bool,
    ) -> Vec<Range<usize>> {
        let (mut buffer, mut changes) = (Vec::new(), Vec::<Range<usize>>::new());
        let (indices, parts_at_once) = (self.indices(range), (FETCH_BYTES / self.part_bytes).max(1));
        for first in indices.clone().step_by(parts_at_once) {
            let known = self.digests.get(first..indices.end.min(first + parts_at_once)).unwrap_or_default();
            if known.iter().all(|&digest| digest <= POINTER) {
                continue;
            }
            let fetched = self.part(first).start..self.part(first + known.len() - 1).end;
            buffer.resize(fetched.len(), 0);
            if !fetch(fetched.start, &mut buffer) {
                break;
            }
            let (differs, mut has_changed) = (|old: u32, new: u32| old > POINTER && old != new, false);
            for_each_part(known.iter(), &buffer, self.part_bytes, |&old, new| has_changed |= differs(old, new));
            let parts = (first..).zip(known).zip(buffer.chunks(self.part_bytes)).take_while(|_| has_changed);
            for ((index, _), _) in parts.filter(|&((_, &old), bytes)| differs(old, digest(bytes))) {
                let part = self.part(index);
                match changes.last_mut() {
                    Some(last) if last.end == part.start => last.end = part.end,
                    _ => changes.push(part),
                }
                if changes.len() == max {
                    return changes;
                }
            }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_change(contents: &Digests, side: &[u8]) -> Option<usize> {
        let changes = contents.changes(&(0..side.len()), 1, |offset, into| {
            into.copy_from_slice(&side[offset..][..into.len()]);
            true
        });
        changes.first().map(|change| change.start)
    }

    #[test]
    fn one_changed_byte_is_found_at_any_size() {
        for size in [1, 5, 4096, 4097, 1_000_003] {
            let (mut contents, mut side) = (Digests::new(size), vec![7; size]);
            contents.record(0, &side);
            assert_eq!(first_change(&contents, &side), None);
            side[size - 1] = 8;
            assert!(first_change(&contents, &side).is_some_and(|offset| size - offset <= contents.part_bytes));
        }
    }

    #[test]
    fn pointers_and_parts_that_were_not_copied_whole_are_left_out() {
        let (mut contents, mut side) = (Digests::new(32), [0; 32]);
        contents.attach(&(8..16));
        contents.record(2, &side[2..30]);
        for index in [0, 3, 8, 15, 29, 31] {
            side[index] = 1;
        }
        assert_eq!(first_change(&contents, &side), None);
        side[17] = 1;
        assert_eq!(first_change(&contents, &side), Some(16));
    }
}
