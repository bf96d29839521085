//! Gives one mapping to items that a kernel must reach from one address, whatever their order in the construct.

use super::item::{Item, MapType};
use std::ops::Range;

impl Item {
    /// An item that gives one mapping to all of `range`, in which this one lies.
    pub fn enclosed_in(&self, range: Range<usize>) -> Self {
        let kind = MapType::ENCLOSING | self.kind & (MapType::CLOSE | MapType::HOLD | MapType::SPARSE);
        Self { begin: range.start, size: range.len(), pointer: 0, kind, ..*self }
    }

    fn is_range(&self) -> bool {
        self.size != 0 && !self.kind.intersects(MapType::UNMAPPED - MapType::ENCLOSING)
    }
}

/// For an array and a pointer into it, or two rows of a matrix.
#[cold]
pub fn overlapping(items: &mut Vec<Item>) {
    let mut parts: Vec<_> = (0..items.len()).filter(|&index| items[index].is_range()).collect();
    parts.sort_unstable_by_key(|&index| items[index].begin);
    enclose(items, &parts, |_, span, next| next.begin < span.end);
}

/// For those of the items at `pointees` that have one pointer.
pub fn pointees(items: &mut Vec<Item>, pointees: &mut [usize]) {
    pointees.sort_unstable_by_key(|&index| (items[index].pointer, items[index].begin));
    enclose(items, pointees, |first, _, next| first.pointer == next.pointer);
}

/// Encloses each run of `parts` that `joins` holds together, unless the first of it to be mapped covers the rest.
fn enclose(items: &mut Vec<Item>, mut parts: &[usize], joins: impl Fn(&Item, &Range<usize>, &Item) -> bool) {
    let mut spans = Vec::new();
    while let [first, others @ ..] = parts {
        let (mut span, mut earliest, mut count) = (items[*first].begin..items[*first].end(), *first, 0);
        while let Some(&next) = others.get(count).filter(|&&next| joins(&items[*first], &span, &items[next])) {
            (span.end, earliest, count) = (span.end.max(items[next].end()), earliest.min(next), count + 1);
        }
        if items[earliest].size != span.len() {
            spans.push(items[earliest].enclosed_in(span));
        }
        parts = &others[count..];
    }
    if !spans.is_empty() {
        items.splice(..0, spans);
    }
}
