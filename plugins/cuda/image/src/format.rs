//! What kind of code an image holds, and which GPUs can run it.

use object::{Endianness, elf::FileHeader64, read::elf::FileHeader};
use omptarget_gpu::bitcode;
use omptarget_sdk::{Error, Result};
use std::fmt;

pub const ELF_MACHINE: u16 = 190;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Scope {
    Plain,
    /// `sm_100f`: GPUs of one major version.
    Family,
    /// `sm_90a`: exactly that GPU.
    Specific,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Architecture {
    /// Ten times the major version, plus the minor.
    number: u32,
    scope: Scope,
}

impl Architecture {
    pub fn plain(number: u32) -> Self {
        Self { number, scope: Scope::Plain }
    }

    fn parse(name: &str) -> Option<Self> {
        let name = name.strip_prefix("sm_")?;
        let (digits, scope) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(digits), _) => (digits, Scope::Specific),
            (_, Some(digits)) => (digits, Scope::Family),
            _ => (name, Scope::Plain),
        };
        Some(Self { number: digits.parse::<u16>().ok()?.into(), scope })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.scope {
            Scope::Plain => "",
            Scope::Family => "f",
            Scope::Specific => "a",
        };
        write!(f, "sm_{}{suffix}", self.number)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Cubin(Architecture),
    /// A cubin of an ELF ABI version that keeps the architecture who knows where.
    NewerCubin(u8),
    /// Text that the driver compiles.
    Ptx(Architecture),
    /// What `-fopenmp-target-jit` embeds.
    Bitcode,
}

impl Format {
    /// `None` for an image that is not for NVIDIA GPUs.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if bitcode::is_for(bytes, "nvptx64-nvidia-cuda") {
            return Some(Self::Bitcode);
        }
        match FileHeader64::<Endianness>::parse(bytes) {
            Ok(header) => Self::of_elf(header),
            Err(_) => ptx_target(bytes).map(Self::Ptx),
        }
    }

    fn of_elf(header: &FileHeader64<Endianness>) -> Option<Self> {
        let endian = header.endian().ok()?;
        if header.e_machine(endian).0 != ELF_MACHINE {
            return None;
        }
        let flags = header.e_flags(endian).0;
        let (number, specific) = match header.e_ident.abi_version {
            ..=7 => (flags & 0xff, flags & 0x800),
            8 => (flags >> 8 & 0xff, flags & 0x8),
            newer => return Some(Self::NewerCubin(newer)),
        };
        Some(Self::Cubin(Architecture { number, scope: if specific == 0 { Scope::Plain } else { Scope::Specific } }))
    }

    /// Higher is better: machine code before PTX, then the nearest architecture.
    pub fn rank(self, gpu: Architecture, gpu_name: impl FnOnce() -> String) -> Result<i32> {
        const ABOVE_ANY_PTX: u32 = 1 << 20;
        let (built, kind, base) = match self {
            Self::Cubin(built) => (built, "code", ABOVE_ANY_PTX),
            Self::Ptx(built) => (built, "PTX", 1),
            Self::NewerCubin(version) => {
                return Err(Error::new(format_args!(
                    "the program's cubin has ELF ABI version {version}, and this runtime reads up to 8, that of CUDA 13"
                )));
            }
            Self::Bitcode => return Err(bitcode::refusal(gpu)),
        };
        let runs = match (built.scope, self) {
            (Scope::Specific, _) => built.number == gpu.number,
            (Scope::Plain, Self::Ptx(_)) => built.number <= gpu.number,
            _ => built.number <= gpu.number && built.number / 10 == gpu.number / 10,
        };
        if !runs {
            return Err(Error::new(format_args!(
                "the program has {kind} for {built}, but the GPU ({}) is {gpu}: build it with --offload-arch={gpu}",
                gpu_name()
            )));
        }
        Ok((base + 2 * built.number + u32::from(built.scope != Scope::Plain)) as i32)
    }
}

/// PTX begins, after comments, with `.version` and `.target`.
fn ptx_target(bytes: &[u8]) -> Option<Architecture> {
    let text = bytes.utf8_chunks().next()?.valid();
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
    lines.next()?.strip_prefix(".version")?;
    lines.next()?.strip_prefix(".target")?.split([',', ' ', '\t']).find_map(Architecture::parse)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cubin(abi_version: u8, flags: u32) -> Vec<u8> {
        let mut header = vec![0; 64];
        header[..9].copy_from_slice(&[0x7f, b'E', b'L', b'F', 2, 1, 1, 0x33, abi_version]);
        header[18] = 190;
        header[48..52].copy_from_slice(&flags.to_le_bytes());
        header
    }

    fn ptx(target: &str) -> Vec<u8> {
        format!("//\n// Generated\n\n.version 8.5\n.target {target}\n.address_size 64\n\0").into()
    }

    fn rank(image: &[u8], gpu: u32) -> Result<i32> {
        Format::of(image).expect("an image for NVIDIA").rank(Architecture::plain(gpu), || "a card".into())
    }

    #[test]
    fn each_image_runs_on_its_gpus_alone() {
        let cases: [(_, &[u32]); 9] = [
            (cubin(7, 0x0050_0550), &[80, 86]),
            (cubin(7, 0x0050_0556), &[86]),
            (cubin(7, 0x005a_055a), &[90]),
            (cubin(8, 0x0600_5a04), &[90]),
            (cubin(8, 0x0600_6402), &[100, 103]),
            (cubin(8, 0x0600_640a), &[100]),
            (ptx("sm_86, debug"), &[86, 90, 100, 103, 120]),
            (ptx("sm_90a"), &[90]),
            (ptx("sm_100f"), &[100, 103]),
        ];
        for (image, expected) in cases {
            let gpus = [75, 80, 86, 90, 100, 103, 120].into_iter().filter(|&gpu| rank(&image, gpu).is_ok());
            assert_eq!(gpus.collect::<Vec<_>>(), expected, "{:?}", Format::of(&image));
        }
    }

    #[test]
    fn the_nearest_machine_code_wins() {
        let worst_first = [ptx("sm_70"), ptx("sm_86"), cubin(7, 0x550), cubin(7, 0x556), cubin(7, 0xd56)];
        let ranks = worst_first.map(|image| rank(&image, 86).unwrap());
        assert!(ranks[0] > 0 && ranks.is_sorted_by(|worse, better| worse < better), "{ranks:?}");
    }

    #[test]
    fn an_unknown_abi_is_refused() {
        assert!(rank(&cubin(9, 0x0600_5a04), 90).unwrap_err().to_string().contains("ELF ABI version 9"));
    }

    #[test]
    fn other_images_are_left_to_other_plugins() {
        let mut x86 = cubin(0, 0);
        x86[18] = 62;
        for image in [&x86[..], &cubin(7, 0x55a)[..40], b"", b"\x03\x02\x23\x07", b"BC\xc0\xde amdgcn", b".version 8.5"]
        {
            assert_eq!(Format::of(image), None);
        }
    }
}
