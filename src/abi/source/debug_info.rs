//! What Flang leaves out of an `ident_t`, from the program's DWARF: a kernel's place, and each construct's path.

use crate::base::{Location, Site, stack};
use omptarget_support::{
    lock::{Backoff, Lock},
    objects,
};
use omptarget_symbols::{Line, Symbols};
use std::{collections::BTreeMap, path::PathBuf};

/// An executable or a library, and an address in that file.
type FileAddress = (PathBuf, u64);

#[derive(Default)]
struct Cache {
    symbols: Symbols,
    /// By the call. The log asks at every construct.
    directives: BTreeMap<FileAddress, Option<Location>>,
    /// By the `ident_t`. A listener may ask long after the call has returned.
    files: BTreeMap<FileAddress, String>,
}

static CACHE: Lock<Option<Cache>> = Lock::new(None);

/// It waits only briefly for the lock, whose holder may have been interrupted by a fault or lost in a `fork`.
fn with_cache<T>(ask: impl FnOnce(&mut Cache) -> T) -> T {
    let mut backoff = Backoff::default();
    while !backoff.would_sleep() {
        if let Some(mut cache) = CACHE.try_lock() {
            return ask(cache.get_or_insert_default());
        }
        backoff.pause();
    }
    ask(&mut Cache::default())
}

/// Of the construct that this thread is carrying out.
pub fn current_directive(site: Site) -> Option<Location> {
    // A return address lies after its call, perhaps on the next line.
    let call = objects::locate(stack::return_address_of(site)?.checked_sub(1)?)?;
    with_cache(|Cache { symbols, directives, .. }| {
        let found = directives.entry(call).or_insert_with_key(|(object, address)| {
            let Line { file, function, line, column } = symbols.directive(object, *address)?;
            Some(Location { file, function, line, column })
        });
        found.clone()
    })
}

/// The first time, this thread must be carrying out the construct.
pub fn file_of(site: Site) -> Option<String> {
    let ident = objects::locate(site.address())?;
    with_cache(|cache| cache.files.get(&ident).cloned()).or_else(|| {
        let file = current_directive(site)?.file;
        with_cache(|cache| cache.files.insert(ident, file.clone()));
        Some(file)
    })
}

pub fn exists_for(site: Site) -> bool {
    objects::locate(site.address()).is_some_and(|(object, _)| with_cache(|cache| cache.symbols.has_lines(&object)))
}
