//! The map rules as OpenMP words them, on a plain list that is searched from end to end.
//!
//! It shares only the types of a construct's clauses with the runtime.

use super::device::{Directive, Storage, UNWRITTEN, WORD};
use crate::{
    abi::decode::Clauses,
    map::{INFINITE, Item, MapType, Rows, Rules, Sharing},
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    NotPresent { wanted: Range<usize>, motion: bool },
    Extension { wanted: Range<usize>, mapped: Range<usize> },
}

/// Storage in the device data environment.
#[derive(Debug, Clone, Default)]
pub struct Corresponding {
    pub host: Range<usize>,
    pub base: usize,
    pub device: usize,
    /// The dynamic count and the hold count.
    pub counts: [u32; 2],
    pub bytes: Vec<u8>,
    /// The host addresses of attached words.
    pub attached: BTreeSet<usize>,
    /// It was mapped only as the base pointer of something else.
    pub is_base_pointer: bool,
    /// It is the host's own storage, under unified memory, and so has no bytes.
    pub is_unified: bool,
    /// It was mapped for a strided array.
    pub is_sparse: bool,
}

impl Corresponding {
    pub fn new(host: Range<usize>, base: usize) -> Self {
        Self { bytes: vec![UNWRITTEN; host.len()], host, base, ..Self::default() }
    }

    fn holds(&self, range: &Range<usize>) -> bool {
        self.host.start <= range.start && range.end <= self.host.end
    }

    fn translate(&self, address: usize) -> usize {
        (self.device + address).wrapping_sub(self.host.start)
    }

    /// What the extended address range adds to the mapped one.
    fn extension(&self) -> Range<usize> {
        if self.base < self.host.start { self.base..self.host.start } else { self.host.end..self.base + 1 }
    }
}

/// A mapping is known by its first host address.
type Key = usize;

/// What one construct has to do with the mappings.
#[derive(Default)]
struct Uses {
    /// Each item's mapping.
    found: Vec<Option<Key>>,
    /// Each count that changes, and whether it is deleted.
    counts: BTreeMap<(Key, usize), bool>,
    created: BTreeSet<Key>,
    /// Items with a pointer to set, and the mapping that holds it.
    pointers: Vec<(usize, Key)>,
    /// Data that stays on the host gets a mapping. Under unified memory, a launch makes none.
    outlasts: bool,
    /// An item has run out of a mapping that the construct had created.
    has_overlap: bool,
}

impl Uses {
    fn count(&mut self, key: Key, kind: MapType) {
        *self.counts.entry((key, kind.contains(MapType::HOLD).into())).or_default() |= kind.contains(MapType::DELETE);
    }
}

pub struct Environment {
    pub rules: Rules,
    pub host_start: usize,
    pub host: Vec<u8>,
    pub mappings: BTreeMap<Key, Corresponding>,
}

fn range(item: &Item) -> Range<usize> {
    item.begin..item.begin + item.size
}

fn is_mapped_kind(item: &Item) -> bool {
    !item.kind.intersects(MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH | MapType::LOOKUP)
}

/// For each set of items that overlap, an item for all of it, unless the first of them has that range.
fn enclosing(items: &[Item]) -> Vec<Item> {
    let ranges = || items.iter().filter(|item| is_mapped_kind(item) && item.size != 0);
    let overlap = |one: &Range<usize>, other: &Range<usize>| one.start < other.end && other.start < one.end;
    let mut sets: BTreeMap<usize, (Item, Range<usize>)> = BTreeMap::new();
    for item in ranges() {
        let mut all = range(item);
        while let Some(more) =
            ranges().find(|it| overlap(&range(it), &all) && (it.begin < all.start || it.end() > all.end))
        {
            all = all.start.min(more.begin)..all.end.max(more.end());
        }
        sets.entry(all.start).or_insert((*item, all));
    }
    let kept = MapType::CLOSE | MapType::HOLD | MapType::SPARSE;
    let wider = sets.into_values().filter(|(first, all)| range(first) != *all);
    wider.map(|(first, all)| Item { begin: all.start, size: all.len(), kind: first.kind & kept, ..first }).collect()
}

impl Environment {
    /// `allocated` says where the device put the construct's new storage (the latest counts), which no rule decides.
    /// `kernel` gets all storage and the arguments. A refused construct changes nothing.
    pub fn run(
        &mut self,
        directive: Directive,
        clauses: &Clauses,
        allocated: &[Storage],
        kernel: impl FnOnce(Vec<&mut Corresponding>, Vec<usize>),
    ) -> Result<(), Refusal> {
        let items = &clauses.items;
        match directive {
            Directive::EnterData => drop(self.enter(clauses, allocated, true)?),
            Directive::ExitData => self.exit(clauses, &self.locate(items)?),
            Directive::Update => self.update(clauses)?,
            Directive::Target => {
                let uses = self.enter(clauses, allocated, self.rules.sharing == Sharing::ZeroCopy)?;
                let private = self.privatize(items, allocated, &uses);
                let arguments = items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::ARGUMENT));
                let arguments = arguments.map(|(index, item)| {
                    let storage = private.get(&index).or(uses.found[index].map(|key| &self.mappings[&key]));
                    storage.map_or(item.base, |storage| storage.translate(item.base))
                });
                let arguments = arguments.collect();
                let mut private = private;
                kernel(
                    self.mappings
                        .values_mut()
                        .filter(|mapping| !mapping.is_unified)
                        .chain(private.values_mut())
                        .collect(),
                    arguments,
                );
                self.exit(clauses, &uses);
            }
        }
        Ok(())
    }

    /// The lowest mapping that shares a byte with the range.
    fn overlapping(&self, range: &Range<usize>) -> Option<&Corresponding> {
        self.mappings.values().find(|mapping| mapping.host.start < range.end && range.start < mapping.host.end)
    }

    fn holding(&self, range: &Range<usize>) -> Option<Key> {
        self.mappings.values().find(|mapping| mapping.holds(range)).map(|mapping| mapping.host.start)
    }

    /// OpenMP lets any extended range match; the runtime promises the innermost.
    fn matching(&self, address: usize) -> Option<Key> {
        let extended = self.mappings.values().filter(|mapping| mapping.extension().contains(&address));
        let innermost = extended.max_by_key(|mapping| (mapping.extension().start, Reverse(mapping.extension().end)));
        self.holding(&(address..address + 1)).or(innermost.map(|mapping| mapping.host.start))
    }

    /// The storage that corresponds to an item, if it is present.
    fn find(&self, item: &Item, motion: bool) -> Result<Option<Key>, Refusal> {
        let found = match item.size {
            0 => self.matching(item.begin),
            _ if item.kind.contains(MapType::IMPLICIT) => self.overlapping(&range(item)).map(|m| m.host.start),
            _ => self.holding(&range(item)),
        };
        if found.is_none() && item.kind.contains(MapType::PRESENT) && self.rules.sharing != Sharing::Unified {
            return Err(Refusal::NotPresent { wanted: range(item), motion });
        }
        Ok(found)
    }

    fn find_or_create(&mut self, item: &Item, uses: &mut Uses) -> Result<Option<Key>, Refusal> {
        let wanted = range(item);
        let is_sparse = item.kind.contains(MapType::SPARSE);
        let is_member = item.kind & (MapType::MEMBER | MapType::POINTEE) == MapType::MEMBER;
        let stays_on_host =
            self.rules.sharing != Sharing::Separate && (!item.kind.contains(MapType::CLOSE) || is_member);
        match self.overlapping(&wanted) {
            Some(mapping) if mapping.holds(&wanted) => Ok(Some(mapping.host.start)),
            Some(mapping) if item.kind.contains(MapType::IMPLICIT) && !(is_sparse && mapping.is_sparse) => {
                Ok(Some(mapping.host.start))
            }
            Some(mapping) if mapping.is_unified => Ok(None),
            Some(mapping) => Err(Refusal::Extension { wanted, mapped: mapping.host.clone() }),
            None if item.kind.contains(MapType::PRESENT) && self.rules.sharing == Sharing::ZeroCopy => {
                Err(Refusal::NotPresent { wanted, motion: false })
            }
            None if stays_on_host && !uses.outlasts => Ok(None),
            None if stays_on_host => {
                let (base, device) = (item.begin, item.begin);
                let mapping =
                    Corresponding { host: wanted, base, device, is_unified: true, ..Corresponding::default() };
                self.mappings.insert(item.begin, mapping);
                uses.created.insert(item.begin);
                Ok(Some(item.begin))
            }
            None if item.kind.contains(MapType::PRESENT) => Err(Refusal::NotPresent { wanted, motion: false }),
            None => {
                self.mappings.insert(item.begin, Corresponding { is_sparse, ..Corresponding::new(wanted, item.base) });
                uses.created.insert(item.begin);
                Ok(Some(item.begin))
            }
        }
    }

    /// `present` is not satisfied by what the construct itself has created.
    fn require_earlier(&self, item: &Item, uses: &Uses) -> Result<(), Refusal> {
        let found = self.find(&Item { kind: item.kind - MapType::PRESENT, ..*item }, false)?;
        let is_new = found.is_some_and(|key| uses.created.contains(&key));
        if is_new && item.kind.contains(MapType::PRESENT) && self.rules.sharing != Sharing::Unified {
            return Err(Refusal::NotPresent { wanted: range(item), motion: false });
        }
        Ok(())
    }

    /// Ranges come first; then the items that only point at something. With `enclosed` unset, it gives up at an item that
    /// runs out of a new mapping.
    fn resolve(&mut self, items: &[Item], enclosed: bool, uses: &mut Uses) -> Result<(), Refusal> {
        for span in enclosing(if enclosed { items } else { &[] }) {
            if self.overlapping(&range(&span)).is_none() {
                self.find_or_create(&span, uses)?.inspect(|&key| uses.count(key, span.kind));
            }
        }
        for item in items {
            let mut found = None;
            if is_mapped_kind(item) {
                if item.size != 0 || self.holding(&(item.begin..item.begin + 1)).is_some() {
                    self.require_earlier(item, uses)?;
                }
                let outgrown = self.overlapping(&range(item)).filter(|it| !it.holds(&range(item)) && !it.is_unified);
                uses.has_overlap =
                    !enclosed && item.size != 0 && outgrown.is_some_and(|it| uses.created.contains(&it.host.start));
                if uses.has_overlap {
                    return Ok(());
                }
                found = match item.size {
                    0 => self.holding(&(item.begin..item.begin + 1)),
                    _ => self.find_or_create(item, uses)?,
                };
            }
            uses.found.push(found);
        }
        for (index, item) in items.iter().enumerate() {
            if item.kind.contains(MapType::ATTACH) {
                uses.found[index] = self.matching(item.begin);
                let holder = uses.found[index].and(self.holding(&(item.pointer..item.pointer + item.size)));
                uses.pointers.extend(holder.map(|holder| (index, holder)));
            } else if item.kind & (MapType::LOOKUP | MapType::DESCRIPTOR) == MapType::LOOKUP {
                uses.found[index] = self.matching(item.begin);
            } else if is_mapped_kind(item) {
                if item.size == 0 && uses.found[index].is_none() {
                    self.require_earlier(item, uses)?;
                    uses.found[index] = self.find(item, false)?;
                }
                self.counted(item, uses.found[index]).inspect(|&key| uses.count(key, item.kind));
                if item.kind.contains(MapType::POINTEE) {
                    self.resolve_base_pointer(item, index, uses)?;
                }
            }
            if item.kind.contains(MapType::DESCRIPTOR) {
                // Beside a private copy, only an image's variable is attached.
                let is_attached =
                    |key: &Key| !item.kind.contains(MapType::PRIVATE) || self.mappings[key].counts[0] == INFINITE;
                let holder = if is_mapped_kind(item) { uses.found[index] } else { self.holding(&range(item)) };
                uses.pointers.extend(holder.filter(is_attached).map(|holder| (index, holder)));
            }
        }
        Ok(())
    }

    /// An extended range translates a pointer, but changes no count.
    fn counted(&self, item: &Item, found: Option<Key>) -> Option<Key> {
        found.filter(|key| item.size != 0 || self.mappings[key].host.contains(&item.begin))
    }

    fn resolve_base_pointer(&mut self, item: &Item, index: usize, uses: &mut Uses) -> Result<(), Refusal> {
        let before = self.mappings.len();
        let pointer = Item { base: item.pointer, begin: item.pointer, size: WORD, ..Item::default() };
        let outlasts = std::mem::take(&mut uses.outlasts);
        let found = self.find_or_create(&pointer, uses);
        uses.outlasts = outlasts;
        if let Some(key) = found? {
            let is_new = self.mappings.len() > before;
            self.at(key).is_base_pointer |= is_new;
            if self.at(key).is_base_pointer {
                uses.count(key, item.kind);
            }
            uses.pointers.push((index, key));
        }
        Ok(())
    }

    fn enter(&mut self, clauses: &Clauses, allocated: &[Storage], outlasts: bool) -> Result<Uses, Refusal> {
        let mut uses = Uses::default();
        for enclosed in [false, true] {
            uses = Uses { outlasts, ..Uses::default() };
            let outcome = self.resolve(&clauses.items, enclosed, &mut uses);
            if outcome.is_ok() && !uses.has_overlap {
                break;
            }
            self.mappings.retain(|key, _| !uses.created.contains(key));
            outcome?;
        }
        for (&key, mapping) in self.mappings.iter_mut().filter(|(key, it)| uses.created.contains(key) && !it.is_unified)
        {
            let storage = allocated.iter().rfind(|storage| storage.host.start == key && storage.private_to.is_none());
            mapping.device = storage.expect("a new mapping gets storage").device;
        }
        for &(key, which) in uses.counts.keys() {
            let count = &mut self.at(key).counts[which];
            *count += u32::from(*count != INFINITE);
        }
        for (item, key) in mapped(clauses, &uses, MapType::TO) {
            if uses.created.contains(&key) || item.kind.contains(MapType::ALWAYS) {
                self.copy(MapType::TO, key, range(&item));
            }
        }
        for &(index, holder) in &uses.pointers {
            match clauses.items[index].kind.contains(MapType::DESCRIPTOR) {
                _ if self.mappings[&holder].is_unified => {}
                true => self.set_descriptor(clauses, index, holder, &uses),
                false => self.set_pointer(clauses, index, holder, &uses),
            }
        }
        Ok(uses)
    }

    /// A descriptor gets the host's bounds, and the device's address if its data has one.
    fn set_descriptor(&mut self, clauses: &Clauses, index: usize, holder: Key, uses: &Uses) {
        let (data, descriptor) = (&clauses.items[index - 1], range(&clauses.items[index]));
        let address = uses.found[index - 1].map(|key| self.mappings[&key].translate(data.base));
        let mapping = self.at(holder);
        let was_attached = mapping.attached.contains(&descriptor.start);
        // An image's variable may have been given a value by device code.
        if address.is_none() && !was_attached && data.base == 0 && mapping.counts[0] == INFINITE {
            return;
        }
        mapping.attached.retain(|word| !descriptor.contains(word));
        self.copy(MapType::TO, holder, descriptor.clone());
        if let Some(address) = address {
            self.write_word(holder, descriptor.start, address);
            let words = if clauses.items[index].kind.contains(MapType::PRIVATE) { 1 } else { usize::MAX };
            self.at(holder).attached.extend(descriptor.step_by(WORD).take(words));
        }
    }

    fn set_pointer(&mut self, clauses: &Clauses, index: usize, holder: Key, uses: &Uses) {
        let item = &clauses.items[index];
        let Some(pointee) = uses.found[index] else {
            // With nothing to lead to, a pointer must be neither stale nor unwritten.
            if self.at(holder).attached.remove(&item.pointer) || uses.created.contains(&holder) {
                self.write_word(holder, item.pointer, item.base);
            }
            return;
        };
        let mut words = vec![(item.pointer, self.mappings[&pointee].translate(item.base))];
        if item.kind.contains(MapType::ATTACH) {
            let is_asked = item.kind.contains(MapType::ALWAYS) || self.rules.always_attach;
            if !(is_asked || uses.created.contains(&holder) || uses.created.contains(&pointee)) {
                return;
            }
            let descriptor = item.pointer..item.pointer + item.size;
            words.extend(clauses.descriptor_words.iter().filter(|word| descriptor.contains(&word.0)));
        }
        for (address, value) in words {
            self.write_word(holder, address, value);
            self.at(holder).attached.insert(address);
        }
    }

    fn privatize(&self, items: &[Item], allocated: &[Storage], uses: &Uses) -> BTreeMap<usize, Corresponding> {
        let private = items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::PRIVATE));
        let with_storage = private.map(|(index, item)| {
            let storage = allocated.iter().rfind(|storage| storage.private_to == Some(index));
            let device = storage.expect("a private item gets storage").device;
            let mut copy = Corresponding { device, ..Corresponding::new(range(item), item.base) };
            if item.kind.contains(MapType::TO) {
                copy.bytes.copy_from_slice(&self.host[item.begin - self.host_start..][..item.size]);
            }
            if let Some(data) = item.kind.contains(MapType::DESCRIPTOR).then(|| uses.found[index - 1]).flatten() {
                copy.bytes[..WORD]
                    .copy_from_slice(&self.mappings[&data].translate(items[index - 1].base).to_ne_bytes());
            }
            (index, copy)
        });
        with_storage.collect()
    }

    fn locate(&self, items: &[Item]) -> Result<Uses, Refusal> {
        let mut uses = Uses::default();
        for item in items {
            let found = if is_mapped_kind(item) { self.counted(item, self.find(item, false)?) } else { None };
            let pointer = self.holding(&(item.pointer..item.pointer + WORD));
            let pointer =
                pointer.filter(|key| item.kind.contains(MapType::POINTEE) && self.mappings[key].is_base_pointer);
            found.into_iter().chain(pointer).for_each(|key| uses.count(key, item.kind));
            uses.found.push(found);
        }
        Ok(uses)
    }

    fn exit(&mut self, clauses: &Clauses, uses: &Uses) {
        for (&(key, which), &is_deleted) in &uses.counts {
            let count = &mut self.at(key).counts[which];
            if *count != INFINITE {
                *count = if is_deleted { 0 } else { count.saturating_sub(1) };
            }
        }
        for (item, key) in mapped(clauses, uses, MapType::FROM) {
            if self.at(key).counts == [0, 0] || item.kind.contains(MapType::ALWAYS) {
                self.copy(MapType::FROM, key, range(&item));
            }
        }
        self.mappings.retain(|_, mapping| mapping.counts != [0, 0]);
    }

    fn update(&mut self, clauses: &Clauses) -> Result<(), Refusal> {
        let mut all_rows = clauses.rows.iter();
        let mut moves = Vec::new();
        for item in &clauses.items {
            let mut parts = vec![*item];
            if item.kind.contains(MapType::STRIDED) && self.overlapping(&range(item)).is_some() {
                parts = rows_of(item, all_rows.next().unwrap());
            } else if item.kind.contains(MapType::STRIDED) {
                all_rows.next();
            }
            for part in parts {
                moves.extend(self.find(&part, true)?.map(|key| (part, key)));
            }
        }
        for direction in [MapType::TO, MapType::FROM] {
            for (part, key) in moves.iter().filter(|(part, _)| part.kind.contains(direction)) {
                self.copy(direction, *key, range(part));
            }
        }
        Ok(())
    }

    /// Attached words keep their values on both sides.
    fn copy(&mut self, direction: MapType, key: Key, range: Range<usize>) {
        let Some(mapping) = self.mappings.get_mut(&key).filter(|mapping| !mapping.is_unified) else { return };
        let (host, device) = (&mut self.host[key - self.host_start..], &mut mapping.bytes[..]);
        let (to, from) = if direction == MapType::TO { (device, host) } else { (host, device) };
        let kept: Vec<_> =
            mapping.attached.iter().map(|word| (word - key, to[word - key..][..WORD].to_vec())).collect();
        let (start, end) = (range.start.max(key), range.end.min(mapping.host.end));
        if start < end {
            to[start - key..end - key].copy_from_slice(&from[start - key..end - key]);
        }
        kept.iter().for_each(|(offset, word)| to[*offset..][..WORD].copy_from_slice(word));
    }

    fn write_word(&mut self, key: Key, address: usize, value: usize) {
        self.at(key).bytes[address - key..][..WORD].copy_from_slice(&value.to_ne_bytes());
    }

    fn at(&mut self, key: Key) -> &mut Corresponding {
        self.mappings.get_mut(&key).unwrap()
    }
}

fn rows_of(item: &Item, rows: &Rows) -> Vec<Item> {
    (0..rows.count).map(|number| Item { begin: item.begin + number * rows.pitch, size: rows.width, ..*item }).collect()
}

/// The items, or their rows, that have a direction and a mapping.
fn mapped(clauses: &Clauses, uses: &Uses, direction: MapType) -> Vec<(Item, Key)> {
    let (mut all_rows, mut moving) = (clauses.rows.iter(), Vec::new());
    for (item, found) in clauses.items.iter().zip(&uses.found) {
        let parts =
            if item.kind.contains(MapType::STRIDED) { rows_of(item, all_rows.next().unwrap()) } else { vec![*item] };
        if let Some(key) = found.filter(|_| is_mapped_kind(item) && item.kind.contains(direction)) {
            moving.extend(parts.into_iter().map(|part| (part, key)));
        }
    }
    moving
}
