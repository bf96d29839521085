//! An ordered map from addresses to words: a B+ tree whose nodes lie in one vector.
//!
//! Unlike `BTreeMap` it finds the nearest key below in one descent, and allocates nothing once it has grown.
#![forbid(unsafe_code)]

use std::{cell::Cell, iter, ops::Range};

const WIDTH: usize = 32;

pub type Pair = (usize, usize);

/// Fills the unused places of a node, so that a search needs no length. No key is this large.
const UNUSED: Pair = (usize::MAX, 0);
/// The pairs in a cache line.
const GROUP: usize = 4;
const SHORT: usize = 8;
/// A node with no more pairs than this may be merged.
const SPARSE: usize = WIDTH / 4;

/// A leaf holds the pairs. A branch holds each child's least key and its place in `nodes`.
#[derive(Clone)]
struct Node {
    pairs: [Pair; WIDTH],
    len: usize,
}

impl Node {
    fn with(pairs: &[Pair]) -> Self {
        let mut node = Self { len: pairs.len(), pairs: [UNUSED; WIDTH] };
        node.pairs[..pairs.len()].copy_from_slice(pairs);
        node
    }

    #[inline]
    fn pairs(&self) -> &[Pair] {
        &self.pairs[..self.len]
    }

    /// The place of the last key that is at most `key`, or 0 if there is none.
    ///
    /// It counts groups and then keys. Unlike a binary search's, these loads are independent, so a node
    /// that is not in the cache costs one miss.
    #[inline]
    fn place(&self, key: usize) -> usize {
        let at_most = |place: usize| usize::from(self.pairs[place % WIDTH].0 <= key);
        let mut first = 0;
        if self.pairs[GROUP].0 <= key {
            for group in 1..WIDTH / GROUP {
                first += GROUP * at_most(group * GROUP);
            }
        }
        let [_, second, third, fourth] = self.pairs.as_chunks::<GROUP>().0[first / GROUP % (WIDTH / GROUP)];
        (first + usize::from(second.0 <= key) + usize::from(third.0 <= key) + usize::from(fourth.0 <= key)) % WIDTH
    }

    #[inline]
    fn spans(&self, key: usize) -> bool {
        (self.pairs[0].0..=self.pairs[self.len.wrapping_sub(1) % WIDTH].0).contains(&key)
    }

    /// How many keys are at most `key`.
    #[inline]
    fn rank(&self, key: usize) -> usize {
        self.place(key) + usize::from(self.pairs[0].0 <= key)
    }

    /// A short node is searched and shifted in one loop, which beats a search and a `memmove`.
    #[inline(always)]
    fn insert(&mut self, pair: Pair) {
        let mut at = self.len % WIDTH;
        if at > SHORT {
            at = self.rank(pair.0);
            self.pairs.copy_within(at..self.len, at + 1);
        } else {
            while at > 0 && self.pairs[at - 1].0 > pair.0 {
                self.pairs[at] = self.pairs[at - 1];
                at -= 1;
            }
        }
        self.pairs[at] = pair;
        self.len += 1;
    }

    /// The key must be there.
    #[inline(always)]
    fn remove(&mut self, key: usize) {
        if self.len > SHORT {
            let at = self.place(key);
            self.pairs.copy_within(at + 1..self.len, at);
            self.pairs[self.len - 1] = UNUSED;
        } else {
            let mut carried = UNUSED;
            for pair in self.pairs[..self.len].iter_mut().rev() {
                carried = std::mem::replace(pair, carried);
                if carried.0 == key {
                    break;
                }
            }
        }
        self.len -= 1;
    }
}

#[derive(Default)]
pub struct Index {
    /// The root comes first.
    nodes: Vec<Node>,
    vacant: Vec<usize>,
    /// Levels of branches.
    height: usize,
    /// The leaf of the last search, or 0. A change of the same key often follows.
    last_leaf: Cell<usize>,
}

impl Index {
    /// The pair with the greatest key that is at most `key`.
    #[inline(always)]
    pub fn floor(&self, key: usize) -> Option<Pair> {
        let key = key.min(UNUSED.0 - 1);
        let leaf = if self.height == 0 { self.nodes.first()? } else { &self.nodes[self.leaf_for(key)] };
        Some(leaf.pairs[leaf.place(key)]).filter(|pair| pair.0 <= key)
    }

    #[inline(never)]
    fn leaf_for(&self, key: usize) -> usize {
        let last = self.last_leaf.get();
        if last != 0 && self.nodes[last].spans(key) {
            return last;
        }
        let leaf = (0..self.height).fold(0, |at: usize, _| self.nodes[at].pairs[self.nodes[at].place(key)].1);
        self.last_leaf.set(leaf);
        leaf
    }

    /// The pair with the least key above `key`.
    pub fn above(&self, key: usize) -> Option<Pair> {
        let key = key.min(UNUSED.0 - 1);
        let mut node = self.nodes.first()?;
        let mut next_subtree = None;
        for _ in 0..self.height {
            let rank = node.rank(key).max(1);
            next_subtree = node.pairs().get(rank).or(next_subtree);
            node = &self.nodes[node.pairs[rank - 1].1];
        }
        node.pairs().get(node.rank(key)).copied().or_else(|| self.floor(next_subtree?.0))
    }

    /// Frees the nodes that are not needed.
    pub fn shrink(&mut self) {
        let mut rebuilt = Self::default();
        let pairs = iter::successors(self.floor(0).or_else(|| self.above(0)), |pair| self.above(pair.0));
        pairs.for_each(|(key, value)| rebuilt.insert(key, value));
        *self = rebuilt;
    }

    pub fn get(&self, key: usize) -> Option<usize> {
        self.floor(key).filter(|pair| pair.0 == key).map(|pair| pair.1)
    }

    /// Returns the value that the key had.
    pub fn set(&mut self, key: usize, value: usize) -> Option<usize> {
        let leaf = if self.height == 0 { 0 } else { self.leaf_for(key) };
        match self.nodes.get_mut(leaf).map(|leaf| &mut leaf.pairs[leaf.place(key)]) {
            Some((found, old)) if *found == key => Some(std::mem::replace(old, value)),
            _ => {
                self.insert(key, value);
                None
            }
        }
    }

    /// The key must be new.
    #[inline]
    pub fn insert(&mut self, key: usize, value: usize) {
        match self.nodes.first_mut() {
            Some(root) if self.height == 0 && root.len < WIDTH => root.insert((key, value)),
            _ => self.insert_deep((key, value)),
        }
    }

    /// The leaf for a key, if adding or removing that changes no branch.
    #[inline]
    fn leaf_for_local_change(&mut self, key: usize) -> Option<&mut Node> {
        let leaf = self.leaf_for(key);
        self.nodes.get_mut(leaf).filter(|leaf| leaf.pairs[0].0 < key && leaf.len < WIDTH && leaf.len > SPARSE + 1)
    }

    fn insert_deep(&mut self, pair: Pair) {
        if let Some(leaf) = self.leaf_for_local_change(pair.0) {
            return leaf.insert(pair);
        }
        self.last_leaf.set(0);
        if self.nodes.is_empty() {
            self.nodes.reserve_exact(1);
            self.nodes.push(Node::with(&[]));
        }
        if let Some(right) = self.insert_below(0, self.height, pair) {
            let left = self.nodes[0].clone();
            self.nodes[0] = Node::with(&[self.add(left), right]);
            self.height += 1;
        }
    }

    /// Returns the node's new right neighbour, if it had to split.
    fn insert_below(&mut self, at: usize, height: usize, mut pair: Pair) -> Option<Pair> {
        if height > 0 {
            let node = &mut self.nodes[at];
            let child = &mut node.pairs[node.place(pair.0)];
            child.0 = child.0.min(pair.0);
            let child = child.1;
            pair = self.insert_below(child, height - 1, pair)?;
        }
        let node = &mut self.nodes[at];
        if node.len < WIDTH {
            node.insert(pair);
            return None;
        }
        // Addresses mostly come in rising order; an uneven split then leaves fuller nodes behind.
        let rank = node.rank(pair.0);
        node.len = if rank == WIDTH { WIDTH * 7 / 8 } else { WIDTH / 2 };
        let mut right = Node::with(&node.pairs[node.len..]);
        node.pairs[node.len..].fill(UNUSED);
        if rank > node.len {
            right.insert(pair)
        } else {
            node.insert(pair)
        }
        Some(self.add(right))
    }

    fn add(&mut self, node: Node) -> Pair {
        let least = node.pairs[0].0;
        let at = self.vacant.pop().unwrap_or(self.nodes.len());
        match self.nodes.get_mut(at) {
            Some(place) => *place = node,
            None => self.nodes.push(node),
        }
        (least, at)
    }

    /// The key must be there.
    #[inline]
    pub fn remove(&mut self, key: usize) {
        if self.height == 0 { self.nodes[0].remove(key) } else { self.remove_deep(key) }
    }

    #[inline(never)]
    pub fn remove_range(&mut self, keys: Range<usize>) {
        while let Some((key, _)) = self.floor(keys.end - 1).filter(|pair| pair.0 >= keys.start) {
            self.remove(key);
        }
    }

    fn remove_deep(&mut self, key: usize) {
        if let Some(leaf) = self.leaf_for_local_change(key) {
            return leaf.remove(key);
        }
        self.last_leaf.set(0);
        self.remove_below(0, self.height, key);
        while self.height > 0 && self.nodes[0].len == 1 {
            let only_child = self.nodes[0].pairs[0].1;
            self.nodes[0] = self.nodes[only_child].clone();
            self.vacant.push(only_child);
            self.height -= 1;
        }
    }

    fn remove_below(&mut self, at: usize, height: usize, key: usize) {
        if height == 0 {
            return self.nodes[at].remove(key);
        }
        let place = self.nodes[at].rank(key) - 1;
        let (least, child) = self.nodes[at].pairs[place];
        self.remove_below(child, height - 1, key);
        let left_over = self.nodes[child].len;
        if left_over == 0 {
            self.nodes[at].remove(least);
            return self.vacant.push(child);
        }
        self.nodes[at].pairs[place].0 = self.nodes[child].pairs[0].0;
        if left_over <= SPARSE && self.nodes[at].len > 1 {
            self.merge_if_sparse(at, place.max(1));
        }
    }

    /// Moves a branch's child into its left neighbour, if that leaves room to spare.
    fn merge_if_sparse(&mut self, branch: usize, place: usize) {
        let (left, (least, right)) = (self.nodes[branch].pairs[place - 1].1, self.nodes[branch].pairs[place]);
        let Ok([into, from]) = self.nodes.get_disjoint_mut([left, right]) else { unreachable!("children differ") };
        if into.len + from.len <= WIDTH * 3 / 4 {
            into.pairs[into.len..][..from.len].copy_from_slice(from.pairs());
            into.len += from.len;
            self.nodes[branch].remove(least);
            self.vacant.push(right);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn agrees_with_the_standard_map_while_growing_and_shrinking() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut index, mut model) = (Index::default(), BTreeMap::new());
        for step in 0..240_000 {
            let key = random.usize(..40_000);
            let growing = step / 40_000 % 2 == 0;
            if growing {
                assert_eq!(index.set(key, step), model.insert(key, step));
            } else if let Some((&next, _)) = model.range(key..).next().or(model.first_key_value()) {
                model.remove(&next);
                index.remove(next);
            }
            let probe = if random.bool() { random.usize(..40_000) } else { key + random.usize(..40) };
            assert_eq!(index.floor(probe), model.range(..=probe).next_back().map(|(&k, &v)| (k, v)));
            assert_eq!(index.above(probe), model.range(probe + 1..).next().map(|(&k, &v)| (k, v)));
        }
        assert_eq!((index.height, index.nodes.len() - index.vacant.len()), (0, 1));
    }

    #[test]
    fn survivors_do_not_keep_a_node_each() {
        let mut index = Index::default();
        for batch in 0..2000 {
            (0..64).for_each(|i| index.insert(batch * 64 + i, 0));
            (1..64).for_each(|i| index.remove(batch * 64 + i));
        }
        assert!(index.nodes.len() < 2000 / 4, "{} nodes", index.nodes.len());
    }
}
