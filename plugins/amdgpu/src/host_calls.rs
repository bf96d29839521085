//! An image's calls of the host.

use crate::{
    code_object::{self, KernelMetadata},
    references,
};
use omptarget_gpu::rpc;
use omptarget_sdk::{Error, Result};

/// The symbols by which images of AMD's own compilers ask for services that only AMD's runtime has.
const FOREIGN_SERVICES: [&str; 2] = ["__needs_host_services", "__omp_dm_init_kernel"];

/// Refuses an image whose calls would go unanswered, or be misread.
pub(crate) fn check(symbols: &[&[u8]], kernels: &[KernelMetadata]) -> Result<()> {
    if let Some(service) = FOREIGN_SERVICES.iter().find(|name| symbols.contains(&name.as_bytes())) {
        return Err(Error::new(format_args!(
            "the image has {service}, so it needs the host services of AMD's own OpenMP runtime"
        )));
    }
    // The image's ports have a packet for each lane.
    match kernels.windows(2).find(|pair| pair[0].wavefront != pair[1].wavefront) {
        Some([one, other]) if rpc::has_client(symbols) => Err(Error::new(format_args!(
            "the kernel {} has wavefronts of {} threads and {} of {}, but calls of the host, such as printf, need one \
             size: build all files with -mwavefrontsize64, or none",
            one.name, one.wavefront, other.name, other.wavefront
        ))),
        _ => Ok(()),
    }
}

/// Tells whether a kernel of the image may call the host.
pub(crate) fn by_kernel<'a>(image: &'a [u8], symbols: &[&[u8]]) -> impl Fn(&KernelMetadata) -> bool + 'a {
    let has_client = rpc::has_client(symbols);
    // A call through a pointer gives a kernel a dynamic stack, which the metadata tells from version 5 on.
    let callers =
        (has_client && code_object::version(image) >= 5).then(|| references::reaching_client(image)).flatten();
    move |kernel| {
        has_client
            && (kernel.has_dynamic_stack || callers.as_ref().is_none_or(|names| names.contains(kernel.name.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(symbol: &str, wavefronts: &[u32]) -> Option<String> {
        let kernel = |&wavefront| KernelMetadata { name: format!("k{wavefront}"), wavefront, ..Default::default() };
        let kernels: Vec<_> = wavefronts.iter().map(kernel).collect();
        check(&[b"other", symbol.as_bytes()], &kernels).err().map(|error| error.to_string())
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
