//! Binds an image's `extern` variables to those that the device's other images define, and not to the host's.

use crate::elf::{Elf, Relocation};
use omptarget_sdk::{
    Error, Result,
    support::{lock::Lock, objects},
};
use std::{collections::BTreeMap, ffi::CString};

/// A `declare target` variable.
#[derive(Clone, Copy)]
pub struct Variable {
    pub host: usize,
    pub device: usize,
}

struct Loaded {
    device: usize,
    base: usize,
    defined: BTreeMap<Box<[u8]>, Variable>,
    imports: Vec<Relocation>,
}

/// In the order of loading, which the core also uses to pick among several definitions.
static LOADED: Lock<Vec<Loaded>> = Lock::new(Vec::new());

/// The device's address for an import, if an image that is loaded already defines it.
pub fn find(device: usize, name: &[u8]) -> Option<usize> {
    let loaded = LOADED.lock();
    let of_device = loaded.iter().filter(|image| image.device == device);
    let candidates: Vec<Variable> = of_device.filter_map(|image| image.defined.get(name).copied()).collect();
    drop(loaded);
    let name = CString::new(name).ok().filter(|_| !candidates.is_empty())?;
    match objects::symbol(&name) {
        // The definition is in a library that was opened locally. That is loaded just after its dependencies.
        None => candidates.last(),
        Some(host) => candidates.iter().find(|variable| variable.host == host),
    }
    .map(|variable| variable.device)
}

/// Dropping it unregisters the image.
pub struct Registration(usize);

impl Drop for Registration {
    fn drop(&mut self) {
        LOADED.lock().retain(|image| image.base != self.0);
    }
}

/// Makes an image's variables available to later images. It also rebinds earlier images that were bound to the host's
/// copies, because a library is loaded before the program whose variables it uses.
///
/// # Safety
/// The image stays loaded at `base` while the result lives.
pub unsafe fn register(
    device: usize,
    base: usize,
    elf: &Elf<'_>,
    defined: BTreeMap<Box<[u8]>, Variable>,
) -> Result<Registration> {
    let by_host: BTreeMap<usize, usize> = defined.values().map(|variable| (variable.host, variable.device)).collect();
    let mut loaded = LOADED.lock();
    for image in loaded.iter().filter(|image| image.device == device && !by_host.is_empty()) {
        for &Relocation { offset, addend } in &image.imports {
            let word = image.base + offset;
            // SAFETY: a registered image is loaded, and `Elf::parse` keeps only aligned words in its data segments.
            let target = unsafe { *(word as *const usize) }.wrapping_sub(addend);
            if let Some(address) = by_host.get(&target) {
                // SAFETY: the word is as above, and the new address is that of the device's copy of the same variable.
                unsafe { objects::patch_word(word, address.wrapping_add(addend)) }.map_err(|cause| {
                    Error::new(format_args!("cannot bind an earlier image to this image's variables: {cause}"))
                })?;
            }
        }
    }
    loaded.push(Loaded { device, base, defined, imports: elf.data_relocations.clone() });
    Ok(Registration(base))
}
