//! An image, loaded for one device.

use crate::{Kernel, bindings, elf::Elf, flang, indirect, initial_thread::Needs, library::Library, reach::Code};
use omptarget_sdk::{Entry, Error, Image, Result, ffi};
use std::{collections::BTreeMap, ffi::CStr, ops::Range, sync::Arc};

pub struct Module {
    /// Before `_translations`, because the image's destructors may make virtual calls.
    library: Library,
    _translations: Option<indirect::Registration>,
    symbols: BTreeMap<Box<[u8]>, Range<usize>>,
    code: Arc<Code>,
    needs: Needs,
}

impl Module {
    pub(crate) fn load(device: usize, image: &Image<'_>) -> Result<Self> {
        let elf = Elf::parse(image.bytes)?;
        let has_flang_kernels = elf.imports().any(|name| name == flang::KERNEL_PROLOGUE);
        let bind = |name: &[u8]| bindings::find(device, name).or_else(|| flang::find(name, has_flang_kernels));
        let library = Library::load(&elf.private_copy(bind))?;
        let needs = Needs::of(elf.imports());
        let code = Arc::new(Code { base: library.base, ..elf.code });
        let mut module = Self { library, _translations: None, symbols: elf.symbols, code, needs };

        let mut translations = Vec::new();
        for entry in image.entries().filter(holds_an_address) {
            if let Some(holder) = module.variable(&entry)? {
                let size = if entry.flags & ffi::TGT_ENTRY_VTABLE == 0 { 1 } else { entry.size };
                // SAFETY: `variable` found a symbol with room for an address.
                let device = unsafe { (holder as *const usize).read_unaligned() };
                translations.push(indirect::Translation { host: entry.host_address, size, device });
            }
        }
        module._translations = indirect::register(device, translations);
        Ok(module)
    }

    /// Where one of the image's own symbols lies.
    pub fn symbol(&self, name: &[u8]) -> Option<Range<usize>> {
        self.symbols.get(name).map(|range| self.library.base + range.start..self.library.base + range.end)
    }

    /// Clang 13 and 14 hide some symbols, but export an entry that has their address and size.
    fn symbol_or_entry(&self, name: &CStr) -> Option<Range<usize>> {
        self.symbol(name.to_bytes()).or_else(|| {
            let record = self.symbol(&[b".omp_offloading.entry.", name.to_bytes()].concat())?;
            (record.len() == size_of::<ffi::__tgt_offload_entry>()).then(|| {
                // SAFETY: the symbol lies in the loaded image, and has an entry's size.
                let entry = unsafe { (record.start as *const ffi::__tgt_offload_entry).read_unaligned() };
                entry.addr as usize..(entry.addr as usize).saturating_add(entry.size as usize)
            })
        })
    }

    pub(crate) fn variable(&self, entry: &Entry<'_>) -> Result<Option<usize>> {
        let size = if holds_an_address(entry) { size_of::<usize>() } else { entry.size };
        match self.symbol_or_entry(entry.name) {
            Some(symbol) if symbol.len() < size => Err(Error::new(format_args!(
                "the variable {} has {size} bytes on the host, but only {} in the image",
                entry.name.to_string_lossy(),
                symbol.len()
            ))),
            symbol => Ok(symbol.map(|symbol| symbol.start)),
        }
    }

    /// The kernel must not be launched once the module has been dropped.
    pub fn kernel(&self, name: &CStr) -> Option<Kernel> {
        let address = self.symbol_or_entry(name)?.start;
        let is_flangs = self.symbol(&[name.to_bytes(), flang::ENVIRONMENT_SUFFIX].concat()).is_some();
        Some(Kernel::new(name, address, Arc::clone(&self.code), is_flangs, self.needs))
    }
}

fn holds_an_address(entry: &Entry<'_>) -> bool {
    entry.flags & (ffi::TGT_ENTRY_INDIRECT | ffi::TGT_ENTRY_VTABLE) != 0
}
