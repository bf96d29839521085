//! Random sequences of constructs over a few crowded host addresses.

use super::{
    arrays::{GRANULES, host_origin, name_of},
    device::{Directive, Traits, WORD},
};
use crate::{
    abi::decode::Clauses,
    map::{Item, MapType, Rows, Rules, Sharing},
};
use fastrand::Rng;
use std::ops::Range;

/// The table's unit of sharding.
pub const GRANULE: usize = 1 << 20;
/// All ranges begin and end in windows of this size, each of which lies across two granules.
const WINDOW: usize = 192;
const STEP: usize = 4;
/// A descriptor, a pointer and one more word, stands every so many bytes. Some are not aligned.
const DESCRIPTOR_PITCH: usize = 44;
const DESCRIPTOR: usize = 2 * WORD;

#[derive(Debug)]
pub struct Statement {
    pub directive: Directive,
    pub clauses: Clauses,
}

#[derive(Debug)]
pub struct Program {
    pub traits: Traits,
    pub rules: Rules,
    pub is_contended: bool,
    pub host: Range<usize>,
    /// A `declare target` variable.
    pub permanent: Option<Range<usize>>,
    pub statements: Vec<Statement>,
    windows: Vec<usize>,
    /// The ranges that most items name, whole or in part.
    variables: Vec<Range<usize>>,
}

fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

fn part_of(rng: &mut Rng, range: &Range<usize>) -> Range<usize> {
    let first = rng.usize(..range.len() / STEP);
    range.start + first * STEP..range.start + rng.usize(first + 1..=range.len() / STEP) * STEP
}

impl Program {
    pub fn new(seed: u64, length: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let start = host_origin() + rng.usize(1..GRANULES - 1) * GRANULE - WINDOW / 2;
        // Copying whole granules is slow, so few programs do.
        let windows = if one_in(rng, 24) { vec![start, start + GRANULE] } else { vec![start] };
        let defers = rng.bool();
        let staging_bytes = rng.choice([0, 0, 0, 0, 20, 64, 4096]).unwrap();
        let sharing = match rng.u32(..8) {
            0 => Sharing::Unified,
            1 => Sharing::ZeroCopy,
            _ => Sharing::Separate,
        };
        let mut program = Self {
            traits: Traits {
                defers,
                direct_bytes: rng.choice([0, 40, 160, 4096]).unwrap(),
                runs_ahead: false,
                is_observed: one_in(rng, 4),
                reads_in_place: !one_in(rng, 3),
                staging_bytes: if windows.len() > 1 { staging_bytes << 10 } else { staging_bytes },
            },
            rules: Rules { sharing, always_attach: one_in(rng, 6) },
            is_contended: rng.bool(),
            host: start..windows[windows.len() - 1] + WINDOW,
            permanent: None,
            statements: Vec::new(),
            windows,
            variables: Vec::new(),
        };
        let mut cuts: Vec<_> = (0..if program.windows.len() > 1 { 4 } else { 8 })
            .map(|_| program.address(rng))
            .chain([start, program.host.end])
            .collect();
        cuts.sort_unstable();
        cuts.dedup();
        program.variables = cuts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        program.permanent = one_in(rng, 3).then(|| program.range(rng));
        program.statements = (0..length).map(|_| program.statement(rng)).collect();
        program
    }

    /// The addresses that the host and kernels write data to: all in the windows but those of descriptors.
    pub fn data(&self) -> impl Iterator<Item = Range<usize>> {
        let after = |descriptor: usize| descriptor + DESCRIPTOR..descriptor + DESCRIPTOR_PITCH;
        self.descriptors().map(after)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = usize> {
        let of_window =
            |&start: &usize| (0..WINDOW / DESCRIPTOR_PITCH).map(move |n| start + STEP + n * DESCRIPTOR_PITCH);
        self.windows.iter().flat_map(of_window)
    }

    fn address(&self, rng: &mut Rng) -> usize {
        rng.choice(&self.windows).unwrap() + rng.usize(..WINDOW / STEP) * STEP
    }

    fn range(&self, rng: &mut Rng) -> Range<usize> {
        let variable = rng.choice(&self.variables).unwrap();
        match rng.u32(..12) {
            0 => {
                let (one, other) = (self.address(rng), self.address(rng));
                one.min(other)..one.max(other) + STEP
            }
            1..4 if variable.len() <= WINDOW => part_of(rng, variable),
            _ => variable.clone(),
        }
    }

    /// The struct that a pointer is in: its variable, made longer if the pointer ends in the next.
    fn holder_of(&self, pointer: usize) -> Item {
        let variable = self.variables.iter().find(|variable| variable.contains(&pointer)).unwrap();
        let (begin, end) = (variable.start, variable.end.max(pointer + WORD));
        Item { base: begin, begin, size: end - begin, ..Item::default() }
    }

    fn statement(&self, rng: &mut Rng) -> Statement {
        use Directive::*;
        let directive =
            rng.choice([EnterData, EnterData, ExitData, ExitData, ExitData, Update, Target, Target]).unwrap();
        let mut pointers: Vec<_> = self.descriptors().collect();
        rng.shuffle(&mut pointers);
        let mut clauses = Clauses::default();
        // Half of all constructs are as plain as most real ones.
        let is_plain = rng.bool();
        let mut described = Vec::new();
        for pointer in pointers.into_iter().take(rng.usize(1..=4)) {
            let mut item = self.item(rng, directive, is_plain);
            let mut member = None;
            match rng.u32(..12) {
                0..3 if directive == Update && item.size != 0 => stride(rng, &mut item, &mut clauses),
                _ if directive == Update => {}
                0 => (item.pointer, item.kind) = (pointer, item.kind | MapType::POINTEE),
                1 | 2 => {
                    let kind = (item.kind - MapType::ARGUMENT) | MapType::POINTEE | MapType::MEMBER;
                    member = Some(Item { pointer, kind, ..item });
                    item = Item {
                        kind: item.kind & (MapType::ARGUMENT | MapType::TO | MapType::FROM),
                        ..self.holder_of(pointer)
                    };
                }
                3..6 => {
                    let size = if is_plain || rng.bool() { WORD } else { DESCRIPTOR };
                    let kind = MapType::ATTACH | item.kind & MapType::ALWAYS;
                    clauses.items.push(Item { pointer, size, kind, ..item });
                    clauses.descriptor_words.extend((size > WORD).then(|| (pointer + WORD, rng.usize(..))));
                }
                6 if directive == Target => (item.size, item.kind) = (0, MapType::LITERAL | MapType::ARGUMENT),
                7 if directive == Target && item.size != 0 => {
                    item.kind = MapType::PRIVATE | MapType::ARGUMENT | item.kind & MapType::TO
                }
                10 if !is_plain => {
                    let descriptor = self.descriptor(rng, directive, pointer, &mut item, &mut clauses);
                    // Rows are in the order of their items, and nothing may part a descriptor from its data.
                    described.extend([item].into_iter().chain(descriptor));
                    continue;
                }
                8 | 9 if (STEP..WINDOW).contains(&item.size) => member = Some(member_of(rng, &item)),
                _ => {}
            }
            // Rows are in the order of their items.
            let last = clauses.items.len();
            let place = if directive == Update { last } else { rng.usize(..=last) };
            clauses.items.splice(place..place, [item].into_iter().chain(member));
        }
        clauses.items.append(&mut described);
        clauses.descriptor_words.sort_unstable();
        clauses.items.iter_mut().enumerate().for_each(|(index, item)| item.name = name_of(index));
        Statement { directive, clauses }
    }

    /// Makes `data` a Fortran array's, and gives the items that follow it: its descriptor, and its rows if it is strided.
    fn descriptor(
        &self,
        rng: &mut Rng,
        directive: Directive,
        begin: usize,
        data: &mut Item,
        clauses: &mut Clauses,
    ) -> Vec<Item> {
        data.kind -= MapType::ARGUMENT;
        let mut rows = None;
        if data.size == 0 {
            (data.kind, data.base, data.begin) =
                if rng.bool() { (MapType::LOOKUP, 0, 0) } else { (MapType::LOOKUP, data.base, data.begin) };
        } else if one_in(rng, 3) {
            let item = rows.insert(*data);
            stride(rng, item, clauses);
            (data.size, data.kind) = (item.size, (data.kind - MapType::TO - MapType::FROM) | MapType::SPARSE);
        }
        let kind = match (directive, rng.bool()) {
            (Directive::ExitData, _) => MapType::empty(),
            (Directive::Target, true) => MapType::DESCRIPTOR | MapType::TO | MapType::PRIVATE | MapType::ARGUMENT,
            (_, true) => MapType::DESCRIPTOR | MapType::LOOKUP,
            (_, false) => MapType::DESCRIPTOR | MapType::TO,
        };
        clauses.descriptor_words.push((begin + WORD, rng.usize(..)));
        [Item { base: begin, begin, size: DESCRIPTOR, kind, ..Item::default() }].into_iter().chain(rows).collect()
    }

    fn item(&self, rng: &mut Rng, directive: Directive, is_plain: bool) -> Item {
        let range = self.range(rng);
        let (to, from, none) = (MapType::TO, MapType::FROM, MapType::empty());
        let mut kind = *rng
            .choice(&match directive {
                Directive::EnterData => [to, to, to, none],
                Directive::ExitData => [from, from, none, MapType::DELETE],
                Directive::Update => [to, to, from, from],
                Directive::Target => [to, from, to | from, none],
            })
            .unwrap();
        kind.set(MapType::ARGUMENT, directive == Directive::Target && (is_plain || !one_in(rng, 4)));
        kind.set(MapType::PRESENT, one_in(rng, if is_plain { 30 } else { 10 }));
        if directive != Directive::Update {
            kind.set(MapType::IMPLICIT, one_in(rng, 4));
            kind.set(MapType::ALWAYS, one_in(rng, if is_plain { 6 } else { 3 }));
            kind.set(MapType::HOLD, !is_plain && one_in(rng, 6));
            kind.set(MapType::CLOSE, !is_plain && rng.bool());
        }
        if one_in(rng, 6) {
            let begin = self.address(rng) + rng.usize(..STEP);
            return Item { base: begin, begin, kind, ..Item::default() };
        }
        let base = if one_in(rng, 3) { self.address(rng) } else { range.start };
        Item { base, begin: range.start, size: range.len(), kind, ..Item::default() }
    }
}

fn member_of(rng: &mut Rng, parent: &Item) -> Item {
    let part = part_of(rng, &(parent.begin..parent.end()));
    let direction = rng.choice([MapType::TO, MapType::FROM, MapType::TO | MapType::FROM]).unwrap();
    let kind = MapType::MEMBER | direction | parent.kind & MapType::HOLD;
    Item { begin: part.start, size: part.len(), kind, ..*parent }
}

/// Keeps some rows of the item's range.
fn stride(rng: &mut Rng, item: &mut Item, clauses: &mut Clauses) {
    let width = rng.usize(1..=STEP);
    let pitch = width + rng.usize(1..12);
    let count = (item.size.min(WINDOW) - width) / pitch + 1;
    (item.size, item.kind) = ((count - 1) * pitch + width, item.kind | MapType::STRIDED);
    clauses.rows.push(Rows { width, count, pitch });
}
