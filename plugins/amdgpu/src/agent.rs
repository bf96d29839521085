//! What ROCr tells of a GPU before any work goes to it.

use crate::{code_object, hsa::*, target_id::TargetId};
use omptarget_gpu::Limits;
use omptarget_sdk::{Error, Properties, Result, ffi, support::setting};
use once_cell::sync::Lazy;

/// Small transfers are packed into buffers of this size by the core.
const STAGING_BYTES: u64 = 1 << 20;
/// LLVM's defaults for AMD GPUs.
const DEFAULT_THREADS: u32 = 256;
const DEFAULT_TEAMS_PER_UNIT: u64 = 4;

pub(crate) struct Agent {
    pub(crate) handle: hsa_agent_t,
    /// The nearest CPU. A copy that names it for the host's side gets the copy engine of its direction.
    pub(crate) cpu: hsa_agent_t,
    pub(crate) device_pool: hsa_amd_memory_pool_t,
    /// Fine-grained, so that the host and a running kernel can share it.
    pub(crate) host_pool: hsa_amd_memory_pool_t,
    pub(crate) argument_pool: hsa_amd_memory_pool_t,
    pub(crate) memory_bytes: usize,
    pub(crate) shared_bytes: u32,
    pub(crate) name: String,
    pub(crate) uuid: Option<String>,
    /// The GPU's own target ID, then the generic ones that ROCr lists for it.
    targets: Vec<TargetId>,
    /// Whether kernels reach ordinary host memory, by retrying their page faults.
    pub(crate) sees_host: bool,
    is_apu: bool,
}

/// The agents of one type, in ROCr's order, which `ROCR_VISIBLE_DEVICES` sets.
fn agents_of_type(wanted: u32) -> Outcome<Vec<hsa_agent_t>> {
    // SAFETY: the function visits agents, and a device type has 32 bits.
    unsafe {
        let mut agents = list!(hsa_agent_t, hsa_iterate_agents())?;
        agents.retain(|&agent| attribute!(u32, hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE)).ok() == Some(wanted));
        Ok(agents)
    }
}

/// The agent's first pool in a segment whose flags pass the test.
fn pool(agent: hsa_agent_t, segment: u32, suits: impl Fn(u32) -> bool) -> Option<hsa_amd_memory_pool_t> {
    // SAFETY: the function visits pools, and both attributes have 32 bits.
    unsafe {
        list!(hsa_amd_memory_pool_t, hsa_amd_agent_iterate_memory_pools(agent)).ok()?.into_iter().find(|&pool| {
            let number = |which| attribute!(u32, hsa_amd_memory_pool_get_info(pool, which)).ok();
            number(HSA_AMD_MEMORY_POOL_INFO_SEGMENT) == Some(segment)
                && suits(number(HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS).unwrap_or(0))
        })
    }
}

fn pool_bytes(pool: hsa_amd_memory_pool_t) -> Outcome<usize> {
    // SAFETY: the attribute is a `size_t`.
    unsafe { attribute!(usize, hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SIZE)) }
}

fn target_of(isa: hsa_isa_t) -> Outcome<TargetId> {
    // SAFETY: the length has 32 bits, and the buffer is longer than that.
    unsafe {
        let mut name = vec![0u8; attribute!(u32, hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME_LENGTH))? as usize + 1];
        call!(hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name.as_mut_ptr().cast()))?;
        Ok(TargetId::parse(&text(&name)))
    }
}

impl Agent {
    pub(crate) fn all() -> Result<Vec<Self>> {
        let cpus = agents_of_type(HSA_DEVICE_TYPE_CPU)?;
        agents_of_type(HSA_DEVICE_TYPE_GPU)?.into_iter().map(|gpu| Self::new(gpu, &cpus)).collect()
    }

    fn new(handle: hsa_agent_t, cpus: &[hsa_agent_t]) -> Result<Self> {
        const ARGUMENTS: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
        const FINE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
        // SAFETY: each type is the attribute's, or longer where that is a text. The function visits ISAs.
        let (nearest, name, uuid, properties, has_hmm, isas) = unsafe {
            (
                attribute!(hsa_agent_t, hsa_agent_get_info(handle, HSA_AMD_AGENT_INFO_NEAREST_CPU)),
                text(&attribute!([u8; 64], hsa_agent_get_info(handle, HSA_AMD_AGENT_INFO_PRODUCT_NAME))?),
                text(&attribute!([u8; 64], hsa_agent_get_info(handle, HSA_AMD_AGENT_INFO_UUID))?),
                attribute!([u8; 8], hsa_agent_get_info(handle, HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES)),
                attribute!(u8, hsa_system_get_info(HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT)),
                list!(hsa_isa_t, hsa_agent_iterate_isas(handle))?,
            )
        };
        let targets = isas.into_iter().map(target_of).collect::<Outcome<Vec<_>>>()?;
        let lacks = |what| Error::new(format_args!("ROCr gives the GPU ({name}) no {what}"));
        let global = |agent, flags| pool(agent, HSA_AMD_SEGMENT_GLOBAL, |has| has & flags != 0);
        // An old ROCr names no nearest CPU, and a CPU whose NUMA node has no memory has no pools. Then any other serves.
        let (cpu, argument_pool) = (nearest.iter().chain(cpus))
            .find_map(|&cpu| Some((cpu, global(cpu, ARGUMENTS)?)))
            .ok_or_else(|| lacks("host memory"))?;
        // The pool for arguments is fine-grained too, but the GPU does not cache it.
        let host_pool = pool(cpu, HSA_AMD_SEGMENT_GLOBAL, |has| has & (FINE | ARGUMENTS) == FINE);
        let host_pool = host_pool.unwrap_or(argument_pool);
        let device_pool =
            global(handle, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED).ok_or_else(|| lacks("memory"))?;
        Ok(Self {
            handle,
            cpu,
            device_pool,
            host_pool,
            argument_pool,
            memory_bytes: pool_bytes(device_pool)?,
            shared_bytes: pool(handle, HSA_AMD_SEGMENT_GROUP, |_| true).map_or(Ok(0), pool_bytes)? as u32,
            sees_host: targets.first().ok_or_else(|| lacks("ISA"))?.xnack == Some(true)
                && has_hmm.is_ok_and(|has| has != 0),
            is_apu: properties.is_ok_and(|bits| bits[0] >> HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU & 1 != 0),
            name: if name.is_empty() { "AMD GPU".into() } else { name },
            uuid: (uuid != "GPU-XX").then_some(uuid),
            targets,
        })
    }

    /// An attribute of 32 bits. The buffer has room for the others too.
    pub(crate) fn number(&self, attribute: u32) -> Outcome<u32> {
        // SAFETY: no attribute in the header has more than 64 bytes.
        unsafe { attribute!([u32; 16], hsa_agent_get_info(self.handle, attribute)) }.map(|words| words[0])
    }

    /// An attribute of 64 bits, unless this ROCr is too old for it.
    pub(crate) fn long_number(&self, attribute: u32) -> Option<u64> {
        // SAFETY: no attribute in the header has more than 64 bytes.
        unsafe { attribute!([u64; 8], hsa_agent_get_info(self.handle, attribute)) }.ok().map(|words| words[0])
    }

    pub(crate) fn target(&self) -> &TargetId {
        &self.targets[0]
    }

    /// How well the image suits this GPU, or why it cannot run here.
    pub(crate) fn rank(&self, image: &[u8]) -> Result<i32> {
        code_object::target(image, self.target())?.rank(&self.targets, &self.name)
    }

    /// Whether this GPU can be given access to the other's memory.
    pub(crate) fn can_reach(&self, peer: &Self) -> bool {
        const ACCESS: u32 = HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS;
        // SAFETY: the attribute has 32 bits.
        unsafe { attribute!(u32, hsa_amd_agent_memory_pool_get_info(self.handle, peer.device_pool, ACCESS)) }
            .is_ok_and(|access| access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED)
    }

    fn maps_without_copying(&self) -> bool {
        static ASKED: Lazy<Option<bool>> = Lazy::new(|| setting::or_warn(setting::switch("OMPX_APU_MAPS")));
        self.sees_host && ASKED.unwrap_or(self.is_apu)
    }

    pub(crate) fn properties(&self) -> Properties {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        Properties {
            flags: ffi::TGT_DEVICE_KEEPS_IMAGES
                | ffi::TGT_DEVICE_PINNED_COPIES
                | flag(ffi::TGT_DEVICE_SEES_HOST, self.sees_host)
                | flag(ffi::TGT_DEVICE_ZERO_COPY, self.maps_without_copying()),
            memory_bytes: self.memory_bytes as u64,
            staging_bytes: STAGING_BYTES,
            name: self.name.clone(),
            vendor: "amd".into(),
            architecture: self.target().processor.clone(),
            ..Properties::default()
        }
    }

    pub(crate) fn limits(&self) -> Result<Limits> {
        let units = self.number(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT)?;
        let per_unit = setting::number("LIBOMPTARGET_AMDGPU_TEAMS_PER_CU", 1..=1024)?.unwrap_or(DEFAULT_TEAMS_PER_UNIT);
        let largest_team = self.number(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE)?.max(1);
        Ok(Limits {
            warp: self.number(HSA_AGENT_INFO_WAVEFRONT_SIZE)?,
            default_threads: DEFAULT_THREADS,
            default_teams: units * per_unit as u32,
            // A packet counts the grid in threads, in 32 bits. ROCr 7 reports 65,535 as the most along y and z, which
            // is HIP's limit on teams and not the GPU's on threads, so it is not asked.
            max_teams: [u32::MAX / largest_team; 3],
            parallelism: u64::from(units) * u64::from(self.number(HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU)?),
        })
    }

    pub(crate) fn details(&self) -> Vec<(&'static str, String)> {
        let yes_or_no = |is_so| String::from(if is_so { "yes" } else { "no" });
        let mut details = vec![
            ("Target ID", self.target().to_string()),
            ("APU", yes_or_no(self.is_apu)),
            ("Maps without copying", yes_or_no(self.maps_without_copying())),
            ("Shared bytes per team", self.shared_bytes.to_string()),
        ];
        for (name, attribute) in [
            ("Compute units", HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT),
            ("Wavefront size", HSA_AGENT_INFO_WAVEFRONT_SIZE),
            ("Waves per compute unit", HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU),
            ("Threads per team", HSA_AGENT_INFO_WORKGROUP_MAX_SIZE),
            ("Clock in MHz", HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY),
        ] {
            details.extend(self.number(attribute).map(|value| (name, value.to_string())));
        }
        details
    }
}
