//! Gives one mapping to items that a kernel must reach from one address, whatever their order in the construct.

use super::item::{Clauses, Item, MapType};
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

impl Clauses {
    /// For an array and a pointer into it, or two rows of a matrix.
    #[cold]
    pub fn enclose_overlapping(&mut self) {
        let mut parts: Vec<_> = (0..self.items.len()).filter(|&index| self.items[index].is_range()).collect();
        parts.sort_unstable_by_key(|&index| self.items[index].begin);
        self.enclose(&parts, |_, span, next| next.begin < span.end);
        self.is_enclosed = true;
    }

    /// For those of these items that are pointees of one pointer.
    pub fn enclose_pointees(&mut self, pointees: &mut [usize]) {
        pointees.sort_unstable_by_key(|&index| (self.items[index].pointer, self.items[index].begin));
        self.enclose(pointees, |first, _, next| first.pointer == next.pointer);
    }

    /// Encloses each run of `parts` that `joins` holds together, unless the first of it to be mapped covers the rest.
    fn enclose(&mut self, mut parts: &[usize], joins: impl Fn(&Item, &Range<usize>, &Item) -> bool) {
        let (items, mut spans) = (&self.items, Vec::new());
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
            self.items.splice(..0, spans);
        }
    }
}
