//! A construct's items as the decoder lists them, once mappers, structs and descriptors are dealt with.

use super::fortran::KnownMappers;
use crate::map::{Item, Items, Rows, enclose};
use std::{borrow::Cow, ops::Range};

/// Where the device address of a `use_device_ptr` or `use_device_addr` goes.
#[derive(Debug, Clone)]
pub struct Returned {
    /// The index in the compiler's arrays.
    pub slot: usize,
    /// If this is not empty, the program expects a copy of this descriptor with the device address in it.
    pub descriptor: Range<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Clauses {
    pub items: Vec<Item>,
    pub rows: Vec<Rows>,
    pub descriptor_words: Vec<(usize, usize)>,
    pub is_enclosed: bool,
    /// One for each `RETURNED` item, in order.
    pub returned: Vec<Returned>,
    /// This outlasts a construct.
    pub mappers: KnownMappers,
}

impl Clauses {
    /// Whether there is a `use_device_ptr` or a `use_device_addr`.
    pub fn asks_for_addresses(&self) -> bool {
        !self.returned.is_empty()
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.rows.clear();
        self.descriptor_words.clear();
        self.returned.clear();
        self.is_enclosed = false;
    }
}

impl Items for Clauses {
    fn count(&self) -> usize {
        self.items.len()
    }

    fn get(&self, index: usize) -> Item {
        self.items[index]
    }

    fn set_reference(&mut self, index: usize, reference: u32) {
        self.items[index].reference = reference;
    }

    fn to_list(&self) -> Cow<'_, [Item]> {
        Cow::Borrowed(&self.items)
    }

    fn rows(&self) -> &[Rows] {
        &self.rows
    }

    fn descriptor_words(&self) -> &[(usize, usize)] {
        &self.descriptor_words
    }

    fn enclose_overlapping(&mut self) -> bool {
        enclose::overlapping(&mut self.items);
        self.is_enclosed = true;
        true
    }

    fn is_enclosed(&self) -> bool {
        self.is_enclosed
    }
}
