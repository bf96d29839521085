//! Binds an image's `extern` variables to those of the images that the GPU has already loaded.

use crate::{agent::Agent, hsa::*};
use object::{Endianness, Object, ObjectSymbol, read::elf::ElfFile64};
use omptarget_gpu::words::damaged;
use omptarget_sdk::{
    Entry, Error, Result,
    support::{lock::Lock, objects},
};
use std::ffi::{CStr, CString};

struct Definition {
    executable: hsa_executable_t,
    name: CString,
    host: usize,
    device: usize,
}

/// A GPU's `declare target` variables, in the order of loading.
#[derive(Default)]
pub(crate) struct Variables(Lock<Vec<Definition>>);

impl Variables {
    pub(crate) fn add(&self, executable: hsa_executable_t, entry: &Entry<'_>, device: usize) {
        self.0.lock().push(Definition { executable, name: entry.name.into(), host: entry.host_address, device });
    }

    pub(crate) fn remove(&self, executable: hsa_executable_t) {
        self.0.lock().retain(|definition| definition.executable.handle != executable.handle);
    }

    /// The device's copy of the variable to which the host's loader binds the name.
    fn find(&self, name: &CStr) -> Option<usize> {
        let (host, definitions) = (objects::symbol(name), self.0.lock());
        let mut named = definitions.iter().filter(|definition| *definition.name == *name);
        match host {
            Some(host) => named.find(|definition| definition.host == host),
            // The definition is in a library that was opened locally. That is loaded just after its dependencies.
            None => named.next_back(),
        }
        .map(|definition| definition.device)
    }

    /// Comes before the image is loaded into the executable. ROCr would not name an undefined symbol, and takes it for
    /// address 0 where a relocation adds an offset.
    pub(crate) fn bind(&self, image: &[u8], executable: hsa_executable_t, agent: &Agent) -> Result<()> {
        let file = ElfFile64::<Endianness>::parse(image).map_err(damaged)?;
        for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_undefined) {
            let name = CString::new(symbol.name_bytes().map_err(damaged)?).map_err(damaged)?;
            if let Some(address) = self.find(&name) {
                let (name, address) = (name.as_ptr(), address as *mut _);
                // SAFETY: the executable is live. The host's loader keeps the variable's image for as long as this one.
                unsafe { call!(hsa_executable_agent_global_variable_define(executable, agent.handle, name, address)) }?;
            } else if !symbol.is_weak() {
                return Err(Error::new(format_args!(
                    "the image uses {name:?}, which no image before it defines as a declare target variable: define \
                     it in this library, or in one that this library is linked against"
                )));
            }
        }
        Ok(())
    }
}
