//! The processor that this code is built for.

#[cfg(target_arch = "x86_64")]
const HOST: (u16, &str) = (libc::EM_X86_64, "x86_64");
#[cfg(target_arch = "aarch64")]
const HOST: (u16, &str) = (libc::EM_AARCH64, "aarch64");
#[cfg(target_arch = "powerpc64")]
const HOST: (u16, &str) = (libc::EM_PPC64, if cfg!(target_endian = "little") { "ppc64le" } else { "ppc64" });

/// The `e_machine` of its ELF files.
pub const ELF_MACHINE: u16 = HOST.0;
/// Its name in LLVM's target triples.
pub const ARCHITECTURE: &str = HOST.1;
