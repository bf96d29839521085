//! A set of intervals that may overlap, as a treap. Each operation takes logarithmic time, however they lie.

use std::{
    cmp::{Ordering, Reverse},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Interval {
    pub first: usize,
    pub last: usize,
    pub value: u32,
}

/// Of two intervals that hold one point, the inner is the greater: it starts later, or else ends sooner.
impl Ord for Interval {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.first, Reverse(it.last), Reverse(it.value));
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Interval {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Default)]
pub struct Intervals(Option<Box<Node>>);

struct Node {
    interval: Interval,
    priority: u32,
    /// The greatest `last` in this subtree.
    highest: usize,
    left: Intervals,
    right: Intervals,
}

impl Intervals {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn insert(&mut self, interval: Interval) {
        let priority = BuildHasherDefault::<DefaultHasher>::new().hash_one(interval) as u32;
        let (left, right) = (Self(None), Self(None));
        let node = Self(Some(Box::new(Node { interval, priority, highest: interval.last, left, right })));
        let (below, above) = Self(self.0.take()).split(&|other| other < interval);
        *self = below.join(node).join(above);
    }

    pub fn remove(&mut self, interval: Interval) {
        let (below, rest) = Self(self.0.take()).split(&|other| other < interval);
        *self = below.join(rest.split(&|other| other == interval).1);
    }

    /// The greatest interval that holds the point.
    pub fn innermost(&self, point: usize) -> Option<Interval> {
        let node = self.0.as_ref().filter(|node| node.highest >= point)?;
        #[cfg(test)]
        tests::VISITS.set(tests::VISITS.get() + 1);
        if node.interval.first > point {
            return node.left.innermost(point);
        }
        let own = (node.interval.last >= point).then_some(node.interval);
        node.right.innermost(point).or(own).or_else(|| node.left.innermost(point))
    }

    fn of(mut node: Box<Node>) -> Self {
        let children = [&node.left, &node.right].into_iter().flat_map(|child| &child.0);
        node.highest = children.map(|child| child.highest).fold(node.interval.last, usize::max);
        Self(Some(node))
    }

    /// The intervals for which `is_below` holds, which are the least, and the rest.
    fn split(self, is_below: &impl Fn(Interval) -> bool) -> (Self, Self) {
        let Some(mut node) = self.0 else { return Default::default() };
        let other;
        if is_below(node.interval) {
            (node.right, other) = node.right.split(is_below);
            (Self::of(node), other)
        } else {
            (other, node.left) = node.left.split(is_below);
            (other, Self::of(node))
        }
    }

    /// All of `above` are greater.
    fn join(self, above: Self) -> Self {
        match (self.0, above.0) {
            (Some(mut low), Some(high)) if low.priority > high.priority => {
                low.right = low.right.join(Self(Some(high)));
                Self::of(low)
            }
            (low @ Some(_), Some(mut high)) => {
                high.left = Self(low).join(high.left);
                Self::of(high)
            }
            (low, high) => Self(low.or(high)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    thread_local! {
        pub static VISITS: Cell<usize> = const { Cell::new(0) };
    }

    #[test]
    fn a_search_finds_the_innermost_and_passes_over_the_rest() {
        let (mut set, mut list, mut random) = (Intervals::default(), Vec::new(), fastrand::Rng::with_seed(1));
        for value in 0..30_000 {
            let first = random.usize(..1 << 24);
            let width = if random.u8(..) == 0 { 1 << 24 } else { 1 << random.usize(..12) };
            list.push(Interval { first, last: first + width, value });
            set.insert(list[list.len() - 1]);
            if random.u8(..3) == 0 {
                set.remove(list.swap_remove(random.usize(..list.len())));
            }
        }
        for point in (0..1 << 25).step_by(100_003) {
            VISITS.set(0);
            assert_eq!(
                set.innermost(point),
                list.iter().copied().filter(|it| (it.first..=it.last).contains(&point)).max()
            );
            assert!(VISITS.get() < 80, "{} of {} intervals were visited", VISITS.get(), list.len());
        }
    }
}
