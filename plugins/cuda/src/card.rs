//! What can be known of a GPU without starting it.

use crate::{
    driver::{self, call, query},
    status::Failure,
};
use cuda_driver_sys::CUdevice_attribute as Attribute;
use omptarget_cuda_image::{Architecture, Format};
use omptarget_gpu::{Limits, words};
use omptarget_sdk::{Error, Image, Properties, Result, ffi};
use std::ffi::CStr;

/// The core packs small transfers into pinned buffers of this size.
const STAGING_BYTES: u64 = 1 << 20;
/// LLVM's defaults for NVIDIA GPUs.
const DEFAULT_THREADS: u32 = 128;
const DEFAULT_TEAMS: u32 = 3200;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Card {
    pub(crate) handle: ffi::CUdevice,
}

impl Card {
    pub(crate) fn all() -> Result<Vec<Self>> {
        // SAFETY: the calls take only their results.
        unsafe {
            (0..query!(cuDeviceGetCount(_))?)
                .map(|ordinal| Ok(Self { handle: query!(cuDeviceGet(_, ordinal))? }))
                .collect()
        }
    }

    fn attribute(self, attribute: Attribute) -> std::result::Result<u32, Failure> {
        // SAFETY: the call takes only its result.
        unsafe { query!(cuDeviceGetAttribute(_, attribute as u32, self.handle)) }.map(|value: i32| value.max(0) as u32)
    }

    /// Whether kernels reach ordinary host memory, through HMM or ATS.
    pub(crate) fn sees_host(self) -> bool {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS).is_ok_and(|sees| sees != 0)
    }

    /// Whether the GPU translates addresses with the host's page tables, as GH200 does. Its copy engines then read and
    /// write pageable memory at full speed.
    fn uses_host_page_tables(self) -> bool {
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
        self.sees_host() && self.attribute(attribute).is_ok_and(|uses| uses != 0)
    }

    /// The most shared memory that a block can have.
    pub(crate) fn shared_bytes(self) -> Result<u32> {
        Ok(self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?)
    }

    fn name(self) -> String {
        let mut name = [0u8; 256];
        // SAFETY: the buffer is longer than the capacity that the driver is told.
        let named = unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, self.handle)) };
        let name = named.ok().and_then(|()| CStr::from_bytes_until_nul(&name).ok());
        name.unwrap_or(c"NVIDIA GPU").to_string_lossy().into_owned()
    }

    fn architecture(self) -> Result<Architecture> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(Architecture::plain(10 * major + self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    }

    /// The image's format and how well it suits this GPU, or why it cannot run here.
    pub(crate) fn rank(self, image: &Image<'_>) -> Result<(Format, i32)> {
        let format = Format::of(image.bytes).ok_or_else(|| Error::new("the image is not for NVIDIA GPUs"))?;
        Ok((format, format.rank(self.architecture()?, || self.name())?))
    }

    pub(crate) fn properties(self) -> Result<Properties> {
        // SAFETY: the call takes only its result.
        let memory_bytes: usize = unsafe { query!(cuDeviceTotalMem_v2(_, self.handle)) }.unwrap_or(0);
        Ok(Properties {
            flags: ffi::TGT_DEVICE_KEEPS_IMAGES
                | if self.uses_host_page_tables() { 0 } else { ffi::TGT_DEVICE_PINNED_COPIES }
                | if self.sees_host() { ffi::TGT_DEVICE_SEES_HOST } else { 0 },
            memory_bytes: memory_bytes as u64,
            staging_bytes: STAGING_BYTES,
            name: self.name(),
            vendor: "nvidia".into(),
            architecture: self.architecture()?.to_string(),
            ..Properties::default()
        })
    }

    /// As `nvidia-smi -L` spells it.
    pub(crate) fn uid(self) -> Result<String> {
        // SAFETY: the calls take only their results.
        let (prefix, uuid): (_, ffi::CUuuid) = match unsafe { query!(cuDeviceGetUuid_v2(_, self.handle)) } {
            // An instance has a name like "NVIDIA H100 80GB HBM3 MIG 1g.10gb".
            Ok(uuid) => (if self.name().contains(" MIG ") { "MIG" } else { "GPU" }, uuid),
            // SAFETY: the call takes only its result. It is the older one, which names the whole card.
            Err(_) => ("GPU", unsafe { query!(cuDeviceGetUuid(_, self.handle)) }?),
        };
        Ok(words::uid(prefix, uuid.bytes))
    }

    pub(crate) fn limits(self) -> Result<Limits> {
        use Attribute::*;
        let warp = self.attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?.max(1);
        let processors = self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let resident_threads = self.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        // The second and third dimensions have had this limit on every GPU so far.
        let other = |dimension| self.attribute(dimension).ok().filter(|&most| most > 0).unwrap_or(0xffff);
        Ok(Limits {
            warp,
            default_threads: DEFAULT_THREADS,
            default_teams: DEFAULT_TEAMS,
            max_teams: [
                self.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                other(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
                other(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z),
            ],
            parallelism: u64::from(processors) * u64::from(resident_threads / warp),
        })
    }

    pub(crate) fn details(self) -> Vec<(&'static str, String)> {
        use Attribute::*;
        let attributes = [
            ("Multiprocessors", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            ("Warp size", CU_DEVICE_ATTRIBUTE_WARP_SIZE),
            ("Threads per block", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            ("Threads per multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
            ("Registers per block", CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK),
            ("Shared bytes per block", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
            ("L2 cache bytes", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
            ("Copy engines", CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT),
            ("Managed memory", CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY),
            ("Pageable memory access", CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS),
        ];
        let known =
            attributes.into_iter().filter_map(|(name, attribute)| Some((name, self.attribute(attribute).ok()?)));
        [("CUDA driver version", driver::version())]
            .into_iter()
            .chain(known.map(|(name, value)| (name, value.to_string())))
            .collect()
    }
}
