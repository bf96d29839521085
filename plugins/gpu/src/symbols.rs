//! An ELF image's symbols and the initial values of its globals, read without a driver.

use crate::words::damaged;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, read::elf::ElfFile64};
use omptarget_sdk::Result;
use std::collections::HashMap;

pub struct Symbols<'a> {
    names: Vec<&'a [u8]>,
    /// A symbol's bytes are `None` where the file does not store them.
    defined: HashMap<&'a [u8], Option<&'a [u8]>>,
}

impl<'a> Symbols<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = ElfFile64::<Endianness>::parse(bytes).map_err(damaged)?;
        let (mut names, mut defined) = (Vec::new(), HashMap::new());
        // A stripped code object for AMD GPUs has only dynamic symbols.
        for symbol in if file.symbol_table().is_some() { file.symbols() } else { file.dynamic_symbols() } {
            let Some(index) = symbol.section_index() else { continue };
            let section = file.section_by_index(index).map_err(damaged)?;
            // Vendors have section types of their own that take no room in the file.
            let stored = section.data_range(symbol.address(), symbol.size()).ok().flatten();
            let name = symbol.name_bytes().map_err(damaged)?;
            names.push(name);
            defined.insert(name, stored);
        }
        Ok(Self { names, defined })
    }

    /// A global's value before relocation, if the file stores it.
    pub fn value(&self, name: &[u8]) -> Option<&'a [u8]> {
        *self.defined.get(name)?
    }

    /// In the file's order, which is that of constructors with one priority.
    pub fn names(&self) -> &[&'a [u8]] {
        &self.names
    }
}
