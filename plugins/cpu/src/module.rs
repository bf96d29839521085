//! An image, loaded for one device.

use crate::{
    Kernel, bindings,
    elf::Elf,
    indirect,
    library::Library,
    runtime::{Clauses, FLANG_ENVIRONMENT_SUFFIX, Imports, Program},
    variables::{self, Variable},
};
use omptarget_sdk::{
    Entry, Error, Image, Result, ffi,
    support::{message, setting},
};
use std::{collections::BTreeMap, ffi::CStr, mem, ops::Range, sync::Arc};

pub struct Module {
    library: Library,
    /// It outlasts the image's destructors, which may make virtual calls.
    _translations: Option<indirect::Registration>,
    variables: Option<variables::Registration>,
    symbols: BTreeMap<Box<[u8]>, Range<usize>>,
    program: Arc<Program>,
}

impl Drop for Module {
    fn drop(&mut self) {
        self.variables = None;
        self.program.as_initial_task(Clauses::default(), || self.library.close());
    }
}

impl Module {
    pub(crate) fn load(device: usize, device_number: i32, image: &Image<'_>) -> Result<Self> {
        let mut elf = Elf::parse(image.bytes)?;
        let has_indirect_functions = image.entries().any(|entry| entry.flags & ffi::TGT_ENTRY_INDIRECT != 0);
        let imports = Imports::of(&elf, has_indirect_functions);
        let is_on_libomp = imports.libomp.is_some();
        if setting::debug() == Ok(Some(true)) {
            let runtime =
                imports.libomp.as_ref().map_or("its own threads".into(), |why| format!("libomp, because {why}"));
            message::print("debug", format_args!("device {device_number} runs the kernels of this image on {runtime}"));
        }
        let program = Arc::new(Program::new(imports, bindings::controls(device), image.bytes.len()));
        let copy = elf.private_copy(|name| {
            bindings::find(device, name, is_on_libomp)
                .or_else(|| program.bind(name))
                .or_else(|| variables::find(device, name))
        });
        let library = program.as_initial_task(Clauses::default(), || Library::load(&copy))?;
        let mut module =
            Self { library, _translations: None, variables: None, symbols: mem::take(&mut elf.symbols), program };

        let is_variable = |entry: &Entry<'_>| entry.size != 0 && !holds_an_address(entry);
        let defined = image.entries().filter(is_variable).filter_map(|entry| {
            let variable = Variable { host: entry.host_address, device: module.symbol_or_entry(entry.name)?.start };
            Some((entry.name.to_bytes().into(), variable))
        });
        // SAFETY: the module drops the registration before it closes the library.
        module.variables = Some(unsafe { variables::register(device, module.library.base, &elf, defined.collect()) }?);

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

    /// Clang 13 and 14 hide some symbols, but export an offload entry with their address and size.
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
        let is_flang = self.symbol(&[name.to_bytes(), FLANG_ENVIRONMENT_SUFFIX].concat()).is_some();
        Some(Kernel::new(name, address, Arc::clone(&self.program), is_flang))
    }

    /// Flang's and Clang's kernels take their arguments differently, and only a symbol beside each tells them apart.
    pub(crate) fn check_convention(&self, kernel: &CStr) -> Result<()> {
        let has_environments = || self.symbols.keys().any(|symbol| symbol.ends_with(FLANG_ENVIRONMENT_SUFFIX));
        if !self.program.imports().has_flang_kernels || has_environments() {
            return Ok(());
        }
        Err(Error::new(format_args!(
            "cannot tell how the kernel {} takes its arguments: its image has code like Flang's, but lacks the \
             symbols that mark Flang's kernels",
            kernel.to_string_lossy()
        )))
    }
}

fn holds_an_address(entry: &Entry<'_>) -> bool {
    entry.flags & (ffi::TGT_ENTRY_INDIRECT | ffi::TGT_ENTRY_VTABLE) != 0
}
