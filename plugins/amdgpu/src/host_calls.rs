//! An image's calls of the host.

use crate::{
    code_object::{self, KernelMetadata},
    references,
};
use omptarget_gpu::rpc;
use omptarget_sdk::{Error, Result};
use std::collections::HashSet;

/// The symbols by which images of AMD's own compilers ask for services that only AMD's runtime has.
const FOREIGN_SERVICES: [&str; 2] = ["__needs_host_services", "__omp_dm_init_kernel"];

/// Refuses an image whose calls would go unanswered, or be misread.
pub(crate) fn check(symbols: &[&[u8]], kernels: &[KernelMetadata], callers: &Callers<'_>) -> Result<()> {
    if let Some(service) = FOREIGN_SERVICES.iter().find(|name| symbols.contains(&name.as_bytes())) {
        return Err(Error::new(format_args!(
            "the image has {service}, so it needs the host services of AMD's own OpenMP runtime"
        )));
    }
    // The image's ports have a packet for each lane.
    match kernels.windows(2).find(|pair| pair[0].wavefront != pair[1].wavefront) {
        Some([one, other]) if callers.exist() => Err(Error::new(format_args!(
            "the kernel {} has wavefronts of {} threads and {} of {}, but calls of the host, such as printf, need one \
             size: build all files with -mwavefrontsize64, or none",
            one.name, one.wavefront, other.name, other.wavefront
        ))),
        _ => Ok(()),
    }
}

/// The names of the functions that may call the host. `None` if any may.
pub(crate) struct Callers<'a>(Option<HashSet<&'a [u8]>>);

impl<'a> Callers<'a> {
    /// Release 21 leaves a client in every image, and later ones in each that is not optimised.
    pub(crate) fn find(image: &'a [u8], symbols: &[&[u8]], processor: &str) -> Self {
        if !rpc::has_client(symbols) {
            return Self(Some(HashSet::new()));
        }
        // Before version 5, the metadata does not tell which kernels have a dynamic stack.
        Self(
            references::reaching_client(image, processor)
                .filter(|names| names.is_empty() || code_object::version(image) >= 5),
        )
    }

    pub(crate) fn exist(&self) -> bool {
        self.0.as_ref().is_none_or(|names| !names.is_empty())
    }

    /// A kernel that calls through a pointer has a dynamic stack, and may reach any of them.
    pub(crate) fn include(&self, kernel: &KernelMetadata) -> bool {
        self.exist() && kernel.has_dynamic_stack
            || self.0.as_ref().is_none_or(|names| names.contains(kernel.name.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(symbol: &str, wavefronts: &[u32]) -> Option<String> {
        let kernel = |&wavefront| KernelMetadata { name: format!("k{wavefront}"), wavefront, ..Default::default() };
        let kernels: Vec<_> = wavefronts.iter().map(kernel).collect();
        let symbols = [b"other", symbol.as_bytes()];
        check(&symbols, &kernels, &Callers::find(&[], &symbols, "gfx1100")).err().map(|error| error.to_string())
    }

    #[test]
    fn a_client_needs_one_wavefront_size() {
        for client in ["__llvm_rpc_client", "__llvm_libc_rpc_client"] {
            assert!(refusal(client, &[32, 32, 64]).unwrap().contains("k32 has wavefronts of 32 threads and k64 of 64"));
            assert_eq!(refusal(client, &[64, 64]), None);
        }
        assert_eq!(refusal("no_client", &[32, 64]), None);
    }

    #[test]
    fn services_of_amds_runtime_are_refused_by_name() {
        for service in FOREIGN_SERVICES {
            assert!(refusal(service, &[64]).unwrap().contains(service));
        }
    }
}
