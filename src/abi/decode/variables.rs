//! Under unified memory, where a binary's `declare target` variables lie. Their entries have only a pointer to each.

use super::Binary;
use object::{Endianness, Object, ObjectSymbol, ReadCache, read::elf::ElfFile64};
use omptarget_ffi as ffi;
use omptarget_support::objects;
use std::{collections::BTreeMap, fs::File, ops::Range};

impl Binary {
    /// By the entry's place. Of one that the binary's file has no symbol for, only the first byte is known.
    pub fn unified_variables(&self) -> Vec<(usize, Range<usize>)> {
        let entries = self.entries.iter().zip(&self.symbols).enumerate();
        let variables: Vec<_> = entries
            .filter(|(_, (entry, _))| entry.flags as u32 & ffi::TGT_ENTRY_LINK == 0)
            .filter_map(|(place, (_, symbol))| Some((place, symbol.host_reference.filter(|&address| address != 0)?)))
            .collect();
        let mut sizes: BTreeMap<_, _> = variables.iter().map(|&(_, address)| (address, 1)).collect();
        if !sizes.is_empty() {
            self.read_sizes(&mut sizes);
        }
        variables
            .into_iter()
            .map(|(place, address)| (place, address..address.saturating_add(sizes[&address])))
            .collect()
    }

    fn read_sizes(&self, sizes: &mut BTreeMap<usize, usize>) -> Option<()> {
        let bias = objects::at(self.descriptor, |object| object.bias)?;
        let bytes = ReadCache::new(File::open(objects::path_of(self.descriptor)?).ok()?);
        let file = ElfFile64::<Endianness, _>::parse(&bytes).ok()?;
        for symbol in file.symbols().chain(file.dynamic_symbols()).filter(ObjectSymbol::is_definition) {
            if let Some(size) = sizes.get_mut(&bias.wrapping_add(symbol.address() as usize)) {
                *size = (*size).max(symbol.size() as usize);
            }
        }
        Some(())
    }
}
