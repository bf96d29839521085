//! Strided sections in `target update`. Clang 23 changed their records, and the call does not say which it sends.

use super::{clauses::RawItem, mapper, release::release_at};
use crate::abi::decode::list::Clauses;
use crate::{
    base::{Cause, Error, Result, Site},
    map::{Item, MapType, Rows},
};
use omptarget_ffi::{self as ffi, __tgt_non_contig as Record};
use smallvec::SmallVec;

const MOST_DIMENSIONS: usize = 64;
/// The pieces that one item may fall into when it is more than evenly spaced rows.
const MOST_PIECES: usize = 1 << 28;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// Up to Clang 22: offsets count strides, and the last record is `{0, 1, element size}`.
    Strides,
    /// Offsets are bytes, and the last record is `{0, element size, 1}`.
    Bytes,
}

/// `size` is the number of records, except that up to Clang 22 a last length known only at run time replaces it.
fn is_last(dialect: Dialect, records: &[Record], size: u64) -> bool {
    let [.., before, last] = records else { return false };
    let is_counted = size == records.len() as u64;
    last.offset == 0
        && match dialect {
            Dialect::Strides => last.count == 1 && (is_counted || size == before.count.wrapping_mul(last.stride)),
            Dialect::Bytes => last.stride == 1 && is_counted,
        }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Section {
    /// Of the first element, from the base.
    pub offset: usize,
    pub element: usize,
    /// Count and stride, outermost first.
    pub dimensions: SmallVec<[(usize, usize); 4]>,
}

fn section(dialect: Dialect, records: &[Record]) -> Section {
    let (last, dimensions) = records.split_last().expect("at least two records");
    let element = (last.count as usize).wrapping_mul(last.stride as usize);
    let offset_of = |(index, record): (usize, &Record)| {
        (record.offset as usize).wrapping_mul(match dialect {
            Dialect::Bytes => 1,
            // The stride includes the step and the offset does not; only here is the step known.
            Dialect::Strides if index + 1 == dimensions.len() => element,
            Dialect::Strides => record.stride as usize,
        })
    };
    Section {
        offset: dimensions.iter().enumerate().map(offset_of).fold(0, usize::wrapping_add),
        element,
        dimensions: dimensions.iter().map(|record| (record.count as usize, record.stride as usize)).collect(),
    }
}

/// `record` is asked for each record in turn, and for none past the last.
fn read_section(known: Option<Dialect>, size: u64, record: impl Fn(usize) -> Record) -> Result<Section> {
    let mut records = SmallVec::<[Record; 5]>::new();
    for index in 0..=MOST_DIMENSIONS {
        records.push(record(index));
        let ends = |dialect| is_last(dialect, &records, size);
        if let Some(dialect) = known.filter(|&dialect| ends(dialect)) {
            return Ok(section(dialect, &records));
        }
        let reading = |dialect| (known.is_none() && ends(dialect)).then(|| section(dialect, &records));
        match (reading(Dialect::Strides), reading(Dialect::Bytes)) {
            (Some(one), Some(other)) if one != other => {
                let text = "cannot tell whether Clang 22 or 23 wrote this strided update; build without -fno-ident";
                return Err(Cause::Unsupported(text.into()).into());
            }
            (Some(section), _) | (_, Some(section)) => return Ok(section),
            (None, None) => {}
        }
    }
    Err(Cause::Unsupported(format!("a strided update may have at most {MOST_DIMENSIONS} dimensions")).into())
}

impl Section {
    /// Folds dimensions that continue each other, so that a copy moves as much as it can.
    #[inline]
    fn simplified(mut self) -> Self {
        self.dimensions.retain(|dimension| dimension.0 != 1);
        while let Some(&(count, _)) = self.dimensions.last().filter(|dimension| dimension.1 == self.element) {
            self.element *= count;
            self.dimensions.pop();
        }
        self.dimensions.dedup_by(|inner, outer| {
            let continues = inner.0.checked_mul(inner.1) == Some(outer.1);
            if continues {
                *outer = (outer.0 * inner.0, inner.1);
            }
            continues
        });
        self
    }

    /// From the first byte to past the last.
    pub fn extent(&self) -> Option<usize> {
        let add = |sum: usize, &(count, stride): &(usize, usize)| sum.checked_add((count - 1).checked_mul(stride)?);
        self.dimensions.iter().try_fold(self.element, add).filter(|&extent| extent <= isize::MAX as usize)
    }

    pub fn is_contiguous(&self) -> bool {
        let grow = |size: usize, &(count, stride): &(usize, usize)| {
            (count == 1 || stride == size).then(|| size.saturating_mul(count))
        };
        self.dimensions.iter().rev().try_fold(self.element, grow).is_some()
    }

    /// Adds items like `whole` for the elements, the first of which is at `first`.
    #[inline]
    pub fn push_rows(self, first: usize, whole: Item, clauses: &mut Clauses) -> Result<()> {
        let mut section = self.simplified();
        let width = section.element;
        let rows = section
            .dimensions
            .last()
            .map(|&(count, pitch)| Rows { width, count, pitch })
            .filter(|rows| rows.pitch >= width);
        section.dimensions.truncate(section.dimensions.len() - usize::from(rows.is_some()));
        section.for_each_offset(
            #[inline]
            |offset| {
                let (size, kind) = rows.map_or((width, whole.kind), |rows| {
                    ((rows.count - 1) * rows.pitch + width, whole.kind | MapType::STRIDED)
                });
                clauses.items.push(Item { begin: first + offset, size, kind, ..whole });
                clauses.rows.extend(rows);
                Ok(())
            },
        )
    }

    /// Calls `each` with the offset of every index of the dimensions that are left.
    #[inline]
    pub fn for_each_offset(&self, mut each: impl FnMut(usize) -> Result<()>) -> Result<()> {
        if self.dimensions.is_empty() {
            return each(0);
        }
        let total = self.dimensions.iter().try_fold(1usize, |total, dimension| total.checked_mul(dimension.0));
        let total = total.filter(|&total| total <= MOST_PIECES);
        let total = total
            .ok_or_else(|| Cause::Unsupported(format!("a strided update may have at most {MOST_PIECES} pieces")))?;
        for number in 0..total {
            let step = |(rest, offset): (usize, usize), &(count, stride): &(usize, usize)| {
                (rest / count, offset + rest % count * stride)
            };
            each(self.dimensions.iter().rev().fold((number, 0), step).1)?;
        }
        Ok(())
    }
}

/// # Safety
/// `raw` is a compiler's strided item, and `mapper` its mapper.
pub(super) unsafe fn decode(
    raw: &RawItem,
    mapper: ffi::__tgt_mapper_fn,
    site: Site,
    clauses: &mut Clauses,
) -> Result<()> {
    let bits = raw.bits & !ffi::TGT_MAP_NON_CONTIG;
    let dialect =
        release_at(site.address()).map(|release| if release >= 23 { Dialect::Bytes } else { Dialect::Strides });
    // SAFETY: `begin` leads to the records, and the base is the same as a contiguous item's.
    let (section, whole) = unsafe {
        let record = |index| *(raw.begin as *const Record).add(index);
        (read_section(dialect, raw.size as u64, record)?, RawItem { size: 0, bits, ..*raw }.item()?)
    };
    if section.element == 0 || section.dimensions.iter().any(|dimension| dimension.0 == 0) {
        return Ok(());
    }
    let first = whole.base.wrapping_add(section.offset);
    let is_sound = section.dimensions.iter().all(|&(count, stride)| count == 1 || stride >= section.element);
    if !is_sound || section.extent().and_then(|extent| first.checked_add(extent)).is_none() {
        return Err(Error::bad_argument(
            "a strided update has a length or a stride that is negative, zero or too large",
        ));
    }
    let whole = Item { kind: whole.kind - MapType::POINTEE, ..whole };
    if let Some(mapper) = mapper {
        return section.for_each_offset(|offset| {
            let item = Item { begin: first + offset, size: section.element, ..whole };
            let bits = bits & !ffi::TGT_MAP_PTR_AND_OBJ;
            let raw = RawItem { base: item.begin, begin: item.begin, size: item.size as i64, bits, name: item.name };
            // SAFETY: the mapper is that of the section's elements.
            unsafe { mapper::expand(mapper, &raw, &item, clauses) }
        });
    }
    section.push_rows(first, whole, clauses)
}

#[cfg(test)]
mod tests {
    use super::*;

    type Dimensions = Vec<(usize, usize)>;

    fn read(known: Option<Dialect>, size: u64, records: &[(u64, u64, u64)]) -> Result<(usize, usize, Dimensions)> {
        let record =
            |index: usize| Record { offset: records[index].0, count: records[index].1, stride: records[index].2 };
        let section = read_section(known, size, record)?.simplified();
        Ok((section.offset, section.element, section.dimensions.to_vec()))
    }

    #[test]
    fn both_dialects_describe_the_same_block() {
        // int a[6][8]; a[1:4][2:3]
        let block = (40, 12, vec![(4, 32)]);
        assert_eq!(read(None, 3, &[(1, 4, 32), (2, 3, 4), (0, 1, 4)]).unwrap(), block);
        assert_eq!(read(None, 12, &[(1, 4, 32), (2, 3, 4), (0, 1, 4)]).unwrap(), block);
        assert_eq!(read(None, 3, &[(32, 4, 32), (8, 3, 4), (0, 4, 1)]).unwrap(), block);
    }

    #[test]
    fn bytes_need_the_release() {
        let records = [(8, 2, 16), (1, 3, 2), (0, 1, 1)];
        assert!(read(None, 3, &records).is_err());
        assert_eq!(read(Some(Dialect::Bytes), 3, &records).unwrap().0, 9);
        assert_eq!(read(Some(Dialect::Strides), 3, &records).unwrap().0, 129);
    }
}
