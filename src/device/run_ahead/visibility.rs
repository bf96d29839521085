//! Which of a device's storage the host can see, and which leads to memory that it can see.
//!
//! Storage is a node of a graph, named by its device address. An edge leads from a pointer's holder to its pointee.
//! *Exposure* spreads along the edges: whoever has a struct's address can follow its pointers. The need to *wait* spreads
//! against them: a kernel that gets the struct may touch what those lead to. Both last until the storage is freed.

use omptarget_listener::Wait;
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
};

/// Stands for what any kernel can reach without an argument: the images' variables.
pub const GLOBALS: usize = 0;

#[derive(Default)]
struct Node {
    end: usize,
    /// The program has been given its address.
    is_exposed: bool,
    /// It is exposed, and has pointers whose edges are not known.
    is_opaque: bool,
    wait: Option<Wait>,
}

#[derive(Default)]
struct Edges(BTreeSet<(usize, usize)>);

impl Edges {
    fn from(&self, node: usize) -> impl Iterator<Item = usize> {
        self.0.range((node, 0)..=(node, usize::MAX)).map(|&(_, to)| to)
    }

    fn remove_from(&mut self, node: usize, reversed: &mut Self) {
        for to in Vec::from_iter(self.from(node)) {
            self.0.remove(&(node, to));
            reversed.0.remove(&(to, node));
        }
    }
}

pub struct Visibility {
    /// Whether work on exposed storage must be waited for. If not, the program has promised to do that itself.
    waits_for_exposed: bool,
    nodes: BTreeMap<usize, Node>,
    pointees: Edges,
    holders: Edges,
    /// Uploaded words that look like addresses, by their own. Most are host pointers that are about to be attached.
    words: BTreeMap<usize, usize>,
    waiting_nodes: usize,
    opaque_nodes: usize,
}

impl Visibility {
    pub fn new(waits_for_exposed: bool) -> Self {
        let (nodes, (pointees, holders, words)) = (BTreeMap::from([(GLOBALS, Node::default())]), Default::default());
        Self { waits_for_exposed, nodes, pointees, holders, words, waiting_nodes: 0, opaque_nodes: 0 }
    }

    pub fn add(&mut self, storage: Range<usize>) {
        if let Some(old) = self.nodes.insert(storage.start, Node { end: storage.end, ..Node::default() }) {
            self.forget(storage.start, &old);
        }
    }

    /// Gives whether the program may have passed the storage to another library.
    pub fn remove(&mut self, start: usize) -> bool {
        let node = self.nodes.remove(&start).inspect(|node| self.forget(start, node));
        node.is_some_and(|node| node.is_exposed) || self.opaque_nodes != 0
    }

    fn forget(&mut self, start: usize, node: &Node) {
        self.waiting_nodes -= usize::from(node.wait.is_some());
        self.opaque_nodes -= usize::from(node.is_opaque);
        self.pointees.remove_from(start, &mut self.holders);
        self.holders.remove_from(start, &mut self.pointees);
        while let Some((&address, _)) = self.words.range(start..node.end).next() {
            self.words.remove(&address);
        }
    }

    pub fn containing(&self, address: usize) -> Option<usize> {
        self.nodes.range(..=address).next_back().filter(|(_, node)| address < node.end).map(|(&start, _)| start)
    }

    /// Whether a kernel can reach some storage through a variable.
    pub fn has_globals(&self) -> bool {
        self.pointees.from(GLOBALS).next().is_some()
    }

    /// Why a kernel that gets this node must be waited for.
    pub fn wait_for_kernel(&self, node: usize) -> Option<Wait> {
        if self.waiting_nodes == 0 { None } else { self.nodes.get(&node)?.wait }
    }

    /// Why a copy into this node must be waited for.
    pub fn wait_for_copy(&self, node: usize) -> Option<Wait> {
        self.wait_for_kernel(node).filter(|_| self.waits_for_exposed && self.nodes[&node].is_exposed)
    }

    pub fn link(&mut self, holder: usize, pointee: usize) {
        // A loop's kernels make the same links again and again.
        if !self.pointees.0.contains(&(holder, pointee))
            && let (Some(from), Some(to)) = (self.nodes.get(&holder), self.nodes.get(&pointee))
        {
            let (is_exposed, wait) = (from.is_exposed, to.wait);
            self.pointees.0.insert((holder, pointee));
            self.holders.0.insert((pointee, holder));
            wait.inspect(|&wait| self.require_wait(holder, wait));
            if is_exposed {
                self.expose(pointee);
            }
        }
    }

    /// For a node that leads to memory that the host sees. Of two causes the greater is kept.
    pub fn require_wait(&mut self, node: usize, wait: Wait) {
        let mut pending = vec![node];
        while let Some(start) = pending.pop() {
            if let Some(node) = self.nodes.get_mut(&start).filter(|node| node.wait < Some(wait)) {
                self.waiting_nodes += usize::from(node.wait.replace(wait).is_none());
                pending.extend(self.holders.from(start));
            }
        }
    }

    pub fn expose(&mut self, node: usize) {
        let mut pending = vec![node];
        while let Some(start) = pending.pop() {
            if self.nodes.get_mut(&start).is_some_and(|node| !mem::replace(&mut node.is_exposed, true)) {
                pending.extend(self.pointees.from(start));
                if self.waits_for_exposed {
                    self.require_wait(start, Wait::DeviceAddress);
                }
            }
        }
    }

    /// While this node lasts, all storage counts as exposed when it is freed.
    pub fn set_opaque(&mut self, node: usize) {
        let is_new = self.nodes.get_mut(&node).is_some_and(|node| !mem::replace(&mut node.is_opaque, true));
        self.opaque_nodes += usize::from(is_new);
    }

    /// `None` takes a word back, because its pointer has been attached.
    pub fn note_word(&mut self, address: usize, value: Option<usize>) {
        match value {
            Some(value) => self.words.insert(address, value),
            None => self.words.remove(&address),
        };
    }

    /// The words since the last call, by their own address.
    pub fn take_words(&mut self) -> BTreeMap<usize, usize> {
        mem::take(&mut self.words)
    }
}
