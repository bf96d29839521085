//! A construct's items as the decoder lists them, once mappers, structs and descriptors are dealt with.

use super::fortran::KnownMappers;
use crate::map::{Item, Items, MapType, Rows, enclose};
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

    pub fn as_items(&mut self) -> Listed<'_> {
        Listed { kinds: self.items.iter().map(|item| item.kind).collect(), clauses: self }
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.rows.clear();
        self.descriptor_words.clear();
        self.returned.clear();
        self.is_enclosed = false;
    }
}

pub struct Listed<'a> {
    clauses: &'a mut Clauses,
    kinds: MapType,
}

impl Items for Listed<'_> {
    fn kinds(&self) -> MapType {
        self.kinds
    }

    fn count(&self) -> usize {
        self.clauses.items.len()
    }

    fn get(&self, index: usize) -> Item {
        self.clauses.items[index]
    }

    fn set_reference(&mut self, index: usize, reference: u32) {
        self.clauses.items[index].reference = reference;
    }

    fn to_list(&self) -> Cow<'_, [Item]> {
        Cow::Borrowed(&self.clauses.items)
    }

    fn rows(&self) -> &[Rows] {
        &self.clauses.rows
    }

    fn descriptor_words(&self) -> &[(usize, usize)] {
        &self.clauses.descriptor_words
    }

    fn enclose_overlapping(&mut self) -> bool {
        enclose::overlapping(&mut self.clauses.items);
        self.clauses.is_enclosed = true;
        true
    }

    fn is_enclosed(&self) -> bool {
        self.clauses.is_enclosed
    }
}
