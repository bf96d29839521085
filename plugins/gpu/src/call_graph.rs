//! Which of an image's functions may call which.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
};

pub struct CallGraph<F> {
    callers: HashMap<F, Vec<F>>,
}

impl<F> Default for CallGraph<F> {
    fn default() -> Self {
        Self { callers: HashMap::new() }
    }
}

impl<F: Clone + Eq + Hash> CallGraph<F> {
    pub fn add(&mut self, caller: F, callee: F) {
        self.callers.entry(callee).or_default().push(caller);
    }

    /// The targets, and each function from which calls lead to one.
    pub fn reaching(&self, targets: impl IntoIterator<Item = F>) -> HashSet<F> {
        let (mut found, mut unvisited) = (HashSet::new(), Vec::from_iter(targets));
        while let Some(function) = unvisited.pop() {
            if found.insert(function.clone()) {
                unvisited.extend(self.callers.get(&function).into_iter().flatten().cloned());
            }
        }
        found
    }
}
