//! Flang's descriptor, `CFI_cdesc_t`, and the elements that a list item names in it.
//!
//! Flang works out an item's place and size as if the array were contiguous and of its declared type, with strings of one
//! character where their length is not a constant. The descriptor has the truth.

use super::name::{Bound, Subscript};
use crate::{abi::decode::strided::Section, map::WORD};
use smallvec::SmallVec;
use std::{ops::Range, slice};

const VERSION: i32 = 20240719;
const MOST_DIMENSIONS: usize = 15;
/// The `CFI_type_` codes that matter here.
const DERIVED: i8 = 42;
const CHARACTERS: [(i8, usize); 3] = [(40, 1), (43, 2), (44, 4)];

#[derive(Debug, Clone, Copy)]
#[repr(C)]
struct Header {
    address: usize,
    element: usize,
    version: i32,
    rank: u8,
    type_code: i8,
    /// 0 for what is neither a pointer nor allocatable.
    attribute: u8,
    /// Bit 0 says that the dynamic type follows the dimensions.
    extra: u8,
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
struct Dimension {
    lower_bound: isize,
    extent: isize,
    stride: isize,
}

#[derive(Debug, Clone, Copy)]
pub struct Descriptor<'a> {
    header: Header,
    dimensions: &'a [Dimension],
}

/// Elements, as `section` has them, from the address `origin` on.
pub struct Elements {
    pub origin: usize,
    pub section: Section,
    /// What Flang takes an element's size for.
    pub declared_size: usize,
}

/// Why a section's elements cannot be told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obscure {
    /// It is not contiguous, and more than one of its lengths is known only at run time.
    Shape,
    /// It is of a polymorphic array, and its length is known only at run time.
    ElementSize,
    /// Its offset mixes up two subscripts that are known only at run time.
    Place,
    /// It does not fit the descriptor, as an assumed-size array's does not.
    Bounds,
}

impl Descriptor<'_> {
    /// A string's address and length, which Flang maps like a descriptor, take less than this.
    pub const SMALLEST: usize = size_of::<Header>();

    /// `None` unless the range holds one descriptor and no more.
    ///
    /// # Safety
    /// The range is readable, and stays unchanged while the result is used.
    pub unsafe fn at(range: &Range<usize>) -> Option<Self> {
        if range.len() < Self::SMALLEST || !range.start.is_multiple_of(WORD) {
            return None;
        }
        // SAFETY: the range is aligned and long enough, and any bytes are a header.
        let header = unsafe { *(range.start as *const Header) };
        let rank = usize::from(header.rank);
        let addendum = range.len().checked_sub(Self::SMALLEST + rank * size_of::<Dimension>())?;
        // That of an assumed-rank dummy has room for every rank.
        let fits = addendum <= 2 * WORD || range.len() >= Self::SMALLEST + MOST_DIMENSIONS * size_of::<Dimension>();
        (header.version == VERSION
            && rank <= MOST_DIMENSIONS
            && header.attribute <= 2
            && (fits || header.extra & 1 != 0))
            .then(|| {
                // SAFETY: the dimensions follow the header, within the range.
                let dimensions = unsafe { slice::from_raw_parts((range.start + Self::SMALLEST) as *const _, rank) };
                Self { header, dimensions }
            })
    }

    /// Cuts an array that is not empty down to its first element.
    ///
    /// # Safety
    /// The range is writable and aligned, and begins with a descriptor.
    pub unsafe fn keep_one_element(range: Range<usize>) {
        // SAFETY: the descriptor's header lies in the range, and no more dimensions are taken than that has room for.
        let dimensions = unsafe {
            let room = (range.len() - Self::SMALLEST) / size_of::<Dimension>();
            let rank = usize::from((*(range.start as *const Header)).rank).min(room);
            slice::from_raw_parts_mut((range.start + Self::SMALLEST) as *mut Dimension, rank)
        };
        dimensions.iter_mut().for_each(|dimension| dimension.extent = dimension.extent.min(1));
    }

    /// Whether it is that of a dummy argument which is neither a pointer nor allocatable. No component's is.
    pub fn is_plain_dummy(&self) -> bool {
        self.header.attribute == 0
    }

    pub fn is_derived(&self) -> bool {
        self.header.type_code == DERIVED
    }

    /// Whether it may be `class(*)`, whose elements Flang takes to have no size.
    pub fn may_be_unlimited(&self) -> bool {
        self.header.extra & 1 != 0 && !(self.is_derived() && self.is_plain_dummy())
    }

    pub fn is_scalar(&self) -> bool {
        self.dimensions.is_empty()
    }

    fn character_size(&self) -> Option<usize> {
        CHARACTERS.iter().find(|character| character.0 == self.header.type_code).map(|character| character.1)
    }

    pub fn is_empty(&self) -> bool {
        self.header.address == 0 || self.header.element == 0 || self.dimensions.iter().any(|it| it.extent == 0)
    }

    fn count(&self) -> Option<usize> {
        self.dimensions.iter().try_fold(1usize, |count, it| count.checked_mul(usize::try_from(it.extent).ok()?))
    }

    /// Whether the range is the whole array, with no gap in it.
    pub fn is_exactly(&self, range: &Range<usize>) -> bool {
        let size = self.dimensions.iter().try_fold(self.header.element, |size, it| {
            (it.extent == 1 || it.stride == size as isize).then(|| size.wrapping_mul(it.extent as usize))
        });
        range.start == self.header.address && size == Some(range.len())
    }

    /// Whether a section of this size has no element. Flang 23 gives every item at least one byte.
    pub fn is_empty_section(&self, size: i64) -> bool {
        size <= 0 || size == 1 && self.header.element > 1 && self.character_size().is_none()
    }

    /// From the lowest element to past the highest.
    pub fn span(&self) -> Option<Range<usize>> {
        let Elements { origin, section, .. } = self.whole(0)?;
        Some(origin..origin.checked_add(section.extent()?)?)
    }

    /// All elements, for which Flang has passed `size` bytes.
    pub fn whole(&self, size: usize) -> Option<Elements> {
        let declared_size = size.checked_div(self.count()?)?;
        Some(self.elements(self.dimensions.iter().map(|it| (0, it.extent as usize)), declared_size))
    }

    /// `picks` has each dimension's first index and count.
    fn elements(&self, picks: impl Iterator<Item = (usize, usize)>, declared_size: usize) -> Elements {
        let mut origin = self.header.address;
        let mut dimensions = SmallVec::<[(usize, usize); 4]>::new();
        for ((first, count), it) in picks.zip(self.dimensions) {
            let lowest = if it.stride < 0 { first + count - 1 } else { first };
            origin = origin.wrapping_add_signed((lowest as isize).wrapping_mul(it.stride));
            dimensions.push((count, it.stride.unsigned_abs()));
        }
        dimensions.sort_by_key(|dimension| std::cmp::Reverse(dimension.1));
        Elements { origin, section: Section { offset: 0, element: self.header.element, dimensions }, declared_size }
    }

    /// What Flang has counted in: the unit of the section's offset, and that of its size.
    fn units(&self, range: &Range<usize>, count: Option<usize>) -> Result<(usize, usize), Obscure> {
        let (element, offset) = (self.header.element, range.start.wrapping_sub(self.header.address));
        let declared = count.filter(|&count| range.len().is_multiple_of(count)).map(|count| range.len() / count);
        match (self.character_size(), declared) {
            (Some(character), Some(declared)) => Ok((character, declared)),
            // Either unit may fit; then Flang is taken at its word.
            (Some(character), None) => {
                Ok((character, if range.len().is_multiple_of(element) { element } else { character }))
            }
            (None, Some(declared)) if declared != 0 => Ok((declared, declared)),
            (None, _) if range.len().is_multiple_of(element) && offset.is_multiple_of(element) => {
                Ok((element, element))
            }
            (None, _) => Err(Obscure::ElementSize),
        }
    }

    /// The index, from 0, at which a section starts in each dimension. `offset` is Flang's, in elements: it takes a
    /// dimension that has a scalar subscript to have an extent of 1.
    fn firsts(&self, offset: usize, subscripts: &[Subscript]) -> Result<SmallVec<[usize; 4]>, Obscure> {
        // For each dimension that the text leaves open: its weight in the offset, and the most that those below add.
        let (mut firsts, mut open) = (SmallVec::new(), SmallVec::<[(usize, usize, usize); 4]>::new());
        let (mut left, mut weight, mut most) = (offset, 1, 0);
        for (number, (it, subscript)) in self.dimensions.iter().zip(subscripts).enumerate() {
            let first = match subscript.first {
                // A plain dummy's bounds may not be its descriptor's.
                Bound::Literal(first) if !self.is_plain_dummy() => first.wrapping_sub(it.lower_bound) as usize,
                _ if subscript.first == Bound::Omitted || it.extent == 1 => 0,
                _ => {
                    open.push((number, weight, most));
                    most += weight * (it.extent as usize - 1);
                    0
                }
            };
            firsts.push(first);
            left = left.wrapping_sub(first.wrapping_mul(weight));
            weight *= if subscript.is_scalar { 1 } else { it.extent as usize };
        }
        if !open.is_empty() && left > most {
            return Err(Obscure::Bounds);
        }
        for &(number, weight, below) in open.iter().rev() {
            if left >= weight && below >= weight {
                return Err(Obscure::Place);
            }
            (firsts[number], left) = (left / weight, left % weight);
        }
        if open.is_empty() || left == 0 { Ok(firsts) } else { Err(Obscure::Bounds) }
    }

    /// The elements of a section for which Flang has passed `range`: where it would begin, and its number of bytes.
    pub fn section(&self, range: &Range<usize>, subscripts: &[Subscript]) -> Result<Elements, Obscure> {
        if self.count().is_none() || subscripts.len() != self.dimensions.len() {
            return Err(Obscure::Bounds);
        }
        let extents = self.dimensions.iter().map(|it| it.extent as usize);
        let mut lengths: SmallVec<[_; 4]> =
            subscripts.iter().zip(extents.clone()).map(|(it, extent)| it.length(extent)).collect();
        let count = lengths.iter().try_fold(1usize, |count, length| count.checked_mul((*length)?));
        let (offset_unit, size_unit) = self.units(range, count)?;
        let firsts = self.firsts(range.start.wrapping_sub(self.header.address) / offset_unit, subscripts)?;
        for (number, extent) in extents.enumerate().filter(|(number, _)| subscripts[*number].last == Bound::Omitted) {
            lengths[number] = Some(extent.saturating_sub(firsts[number]));
        }
        // The unknown lengths share what is left, as those of a contiguous section would.
        let known = lengths.iter().flatten().try_fold(1usize, |product, &length| product.checked_mul(length));
        let mut left = exactly(range.len() / size_unit, known.unwrap_or(0)).ok_or(Obscure::Bounds)?;
        let last_unknown = lengths.iter().rposition(Option::is_none);
        let mut picks = SmallVec::<[(usize, usize); 4]>::new();
        for (number, it) in self.dimensions.iter().enumerate() {
            let (first, room) = (firsts[number], (it.extent as usize).saturating_sub(firsts[number]));
            let length = match lengths[number] {
                Some(length) => length,
                None if Some(number) == last_unknown || left <= room => std::mem::replace(&mut left, 1),
                None => {
                    left = exactly(left, room).filter(|_| first == 0).ok_or(Obscure::Shape)?;
                    room
                }
            };
            if length > room || length == 0 {
                return Err(Obscure::Bounds);
            }
            picks.push((first, length));
        }
        if left == 1 { Ok(self.elements(picks.into_iter(), size_unit)) } else { Err(Obscure::Bounds) }
    }
}

fn exactly(dividend: usize, divisor: usize) -> Option<usize> {
    dividend.checked_div(divisor).filter(|quotient| quotient * divisor == dividend)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: usize = 1 << 20;
    const INTEGER: i8 = 9;

    /// The offsets of the elements, in ascending order.
    fn offsets(
        (type_code, element): (i8, usize),
        shape: &[(isize, isize)],
        pick: impl Fn(&Descriptor<'_>) -> Result<Elements, Obscure>,
    ) -> Result<Vec<isize>, Obscure> {
        let dimensions: Vec<_> =
            shape.iter().map(|&(extent, stride)| Dimension { lower_bound: 1, extent, stride }).collect();
        let rank = shape.len() as u8;
        let header = Header { address: ADDRESS, element, version: VERSION, rank, type_code, attribute: 1, extra: 0 };
        let Elements { origin, section, .. } = pick(&Descriptor { header, dimensions: &dimensions })?;
        let mut all = Vec::new();
        let note = |offset| {
            all.push((origin + offset) as isize - ADDRESS as isize);
            Ok(())
        };
        section.for_each_offset(note).unwrap();
        Ok(all)
    }

    fn section(
        kind: (i8, usize),
        shape: &[(isize, isize)],
        offset: usize,
        size: usize,
        subscripts: &str,
    ) -> Result<Vec<isize>, Obscure> {
        let subscripts: &Vec<_> = &subscripts.split(',').map(Subscript::parse).collect();
        offsets(kind, shape, |descriptor| descriptor.section(&(ADDRESS + offset..ADDRESS + offset + size), subscripts))
    }

    #[test]
    fn a_whole_array_follows_its_strides() {
        let whole = |descriptor: &Descriptor<'_>| descriptor.whole(16).ok_or(Obscure::Bounds);
        assert_eq!(offsets((INTEGER, 4), &[(2, -8), (2, 40)], whole).unwrap(), [-8, 0, 32, 40]);
    }

    #[test]
    fn a_section_is_told_from_its_size_and_its_subscripts() {
        let (integer, matrix) = ((INTEGER, 4), [(4, 4), (5, 16)]);
        assert_eq!(section(integer, &matrix, 20, 12, "i:i,j:k").unwrap(), [20, 36, 52]);
        assert_eq!(section(integer, &matrix, 16, 32, "h:i,j:k").unwrap().len(), 8);
        assert_eq!(section(integer, &matrix, 20, 24, "h:i,j:k"), Err(Obscure::Shape));
        assert_eq!(section(integer, &matrix, 64, 32, ":,j:k"), Err(Obscure::Bounds));
    }

    #[test]
    fn a_scalar_subscript_is_missing_from_the_offset() {
        let (integer, cube) = ((INTEGER, 4), [(2, 4), (5, 8), (5, 40)]);
        assert_eq!(section(integer, &cube, 8 * (2 + 3), 8, ":,3,k").unwrap(), [136, 140]);
        assert_eq!(section(integer, &cube, 0, 8, ":,j,k").unwrap(), [0, 4]);
        assert_eq!(section(integer, &cube, 8 * (2 + 3), 8, ":,j,k"), Err(Obscure::Place));
    }

    #[test]
    fn strings_and_extended_types_get_their_true_size() {
        assert_eq!(section((40, 5), &[(4, 5)], 1, 2, "i:j").unwrap(), [5, 10]);
        assert_eq!(section((DERIVED, 32), &[(4, 32)], 4, 8, "2:3").unwrap(), [32, 64]);
        assert_eq!(section((DERIVED, 32), &[(4, 32)], 4, 8, "i:j"), Err(Obscure::ElementSize));
    }
}
