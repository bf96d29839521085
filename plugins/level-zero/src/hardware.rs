//! The drivers and their GPUs, and what each says about itself.

use crate::api::{self, *};
use omptarget_gpu::Limits;
use omptarget_sdk::{Error, Properties, Result, ffi};
use once_cell::sync::OnceCell;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

/// The size of the pinned buffers through which the core packs small transfers.
pub const STAGING_BYTES: usize = 16 << 10;
/// The limits on unused device, host and shared memory.
const SPARE_BYTES: [u64; 3] = [128 << 20, 8 << 20, 128 << 20];
/// The part of that device memory that launch environments get. The core's pool gets the rest.
pub const SPARE_ENVIRONMENT_BYTES: usize = 16 << 20;
/// The most threads that Clang allows a `spirv64` kernel without a `thread_limit`.
const DEFAULT_THREADS: u32 = 256;
/// The usual subgroup size. Each kernel has its own.
const USUAL_SUBGROUP: u32 = 16;
/// Default teams for each one that fits on the device, so that uneven teams leave little of it idle.
const WAVES: u64 = 4;

pub struct Driver {
    pub handle: ze_driver_handle_t,
    pub version: u32,
    /// How many devices have locked the host memory at an address. The driver pins it once for them all.
    pub locks: Mutex<HashMap<usize, usize>>,
    context: OnceCell<ze_context_handle_t>,
}

impl Driver {
    /// One context serves all the driver's devices, so that they can reach each other's memory and events.
    pub fn context(&self) -> Result<ze_context_handle_t> {
        api::refuse_if_forked()?;
        let description = tagged!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        // SAFETY: the handle is the driver's, and both pointers are to locals.
        let create = || output(|context| unsafe { ze!(zeContextCreate(self.handle, &description, context)) });
        Ok(*self.context.get_or_try_init(create)?)
    }
}

pub struct Hardware {
    pub driver: Arc<Driver>,
    pub handle: ze_device_handle_t,
    pub name: String,
    pub uuid: [u8; 16],
    /// The vendor's and the model's PCI numbers.
    pub pci_ids: [u32; 2],
    /// Names the format of native binaries.
    pub binary_format: [u8; 16],
    pub is_integrated: bool,
    pub sees_host_memory: bool,
    pub has_double: bool,
    pub memory_bytes: u64,
    /// A larger block needs the extension for relaxed limits.
    pub max_alloc_bytes: u64,
    pub hardware_threads: u64,
    pub compute: ze_device_compute_properties_t,
    /// The major and minor version, or `None` if the device takes no SPIR-V.
    pub spirv_version: Option<(u8, u8)>,
    /// The ordinals of the queue groups.
    pub compute_engine: u32,
    pub copy_engine: Option<u32>,
}

// SAFETY: the only pointer is the null `pNext` of `compute`.
unsafe impl Send for Hardware {}
// SAFETY: that pointer is never followed, and the handles are `Sync`.
unsafe impl Sync for Hardware {}

/// Every GPU, discrete ones first, so that the default device is the faster kind.
pub fn find() -> Result<Vec<Hardware>> {
    api::start()?;
    let mut found = Vec::new();
    // SAFETY: `list` passes room for `count` handles.
    for handle in list(Default::default(), |count, drivers| unsafe { ze!(zeDriverGet(count, drivers)) })? {
        let initial = tagged!(ze_driver_properties_t, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
        // SAFETY: the handle is a driver's, and the structure is tagged.
        let properties = filled(initial, |out| unsafe { ze!(zeDriverGetProperties(handle, out)) })?;
        let driver = Arc::new(Driver {
            handle,
            version: properties.driverVersion,
            locks: Mutex::default(),
            context: OnceCell::new(),
        });
        // SAFETY: `list` passes room for `count` handles.
        for device in list(Default::default(), |count, devices| unsafe { ze!(zeDeviceGet(handle, count, devices)) })? {
            found.extend(Hardware::describe(&driver, device)?);
        }
    }
    if found.is_empty() {
        return Err(Error::new("Level Zero's drivers list no GPU; ZE_AFFINITY_MASK can hide them"));
    }
    found.sort_by_key(|hardware| hardware.is_integrated);
    Ok(found)
}

impl Hardware {
    /// `None` for a device that is no GPU, or runs no kernels.
    fn describe(driver: &Arc<Driver>, handle: ze_device_handle_t) -> Result<Option<Self>> {
        let device = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        // SAFETY: the handle is a device's, and the structure is tagged.
        let device = filled(device, |out| unsafe { ze!(zeDeviceGetProperties(handle, out)) })?;
        if device.type_ != ZE_DEVICE_TYPE_GPU {
            return Ok(None);
        }
        let compute = tagged!(ze_device_compute_properties_t, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES);
        let module = tagged!(ze_device_module_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
        let access = tagged!(ze_device_memory_access_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES);
        let memory = tagged!(ze_device_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
        let group = tagged!(ze_command_queue_group_properties_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
        // SAFETY: the handle is a device's, the structures are tagged, and `list` passes room for `count` structures.
        let (compute, module, access, memories, groups) = unsafe {
            (
                filled(compute, |out| ze!(zeDeviceGetComputeProperties(handle, out)))?,
                filled(module, |out| ze!(zeDeviceGetModuleProperties(handle, out)))?,
                filled(access, |out| ze!(zeDeviceGetMemoryAccessProperties(handle, out)))?,
                list(memory, |count, out| ze!(zeDeviceGetMemoryProperties(handle, count, out)))?,
                list(group, |count, out| ze!(zeDeviceGetCommandQueueGroupProperties(handle, count, out)))?,
            )
        };
        const COMPUTE: u32 = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
        const COPY: u32 = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        let engine = |abilities| {
            let suits = |group: &ze_command_queue_group_properties_t| group.flags & (COMPUTE | COPY) == abilities;
            groups.iter().position(|group| group.numQueues > 0 && suits(group)).map(|ordinal| ordinal as u32)
        };
        let Some(compute_engine) = engine(COMPUTE | COPY) else { return Ok(None) };
        let units = [device.numSlices, device.numSubslicesPerSlice, device.numEUsPerSubslice, device.numThreadsPerEU];
        let spirv = module.spirvVersionSupported;
        Ok(Some(Self {
            driver: Arc::clone(driver),
            handle,
            name: text(&device.name),
            uuid: device.uuid,
            pci_ids: [device.vendorId, device.deviceId],
            binary_format: module.nativeKernelSupported,
            is_integrated: device.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0,
            sees_host_memory: access.sharedSystemAllocCapabilities & ZE_MEMORY_ACCESS_CAP_FLAG_RW != 0,
            has_double: module.flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0,
            memory_bytes: memories.iter().map(|memory| memory.totalSize).sum(),
            max_alloc_bytes: device.maxMemAllocSize,
            hardware_threads: units.into_iter().map(u64::from).product(),
            compute,
            spirv_version: (spirv != 0).then_some(((spirv >> 16) as u8, spirv as u8)),
            compute_engine,
            copy_engine: engine(COPY),
        }))
    }

    pub fn properties(&self) -> Properties {
        let reach = if self.sees_host_memory { ffi::TGT_DEVICE_SEES_HOST } else { ffi::TGT_DEVICE_NO_SHARED_MEMORY };
        Properties {
            // The driver could pin the program's pages itself, but at the cost of system calls for each copy.
            flags: reach | ffi::TGT_DEVICE_KEEPS_IMAGES | ffi::TGT_DEVICE_PINNED_COPIES,
            memory_bytes: self.memory_bytes,
            staging_bytes: if self.is_integrated { 0 } else { STAGING_BYTES as u64 },
            spare_bytes: [SPARE_BYTES[0] - SPARE_ENVIRONMENT_BYTES as u64, SPARE_BYTES[1], SPARE_BYTES[2]],
            name: self.name.clone(),
            vendor: "intel".into(),
            architecture: "spirv64".into(),
        }
    }

    pub fn limits(&self) -> Limits {
        let default_threads = DEFAULT_THREADS.min(self.compute.maxTotalGroupSize).max(1);
        let resident_teams = self.hardware_threads * u64::from(USUAL_SUBGROUP) / u64::from(default_threads);
        Limits {
            warp: USUAL_SUBGROUP,
            default_threads,
            default_teams: (resident_teams.max(1) * WAVES) as u32,
            max_teams: [self.compute.maxGroupCountX, self.compute.maxGroupCountY, self.compute.maxGroupCountZ],
            parallelism: self.hardware_threads,
        }
    }

    pub fn details(&self) -> Vec<(&'static str, String)> {
        let yes_or_no = |fact| if fact { "yes" } else { "no" }.to_owned();
        let (compute, version) = (&self.compute, self.driver.version);
        let subgroups: Vec<_> = compute.subGroupSizes.iter().take(compute.numSubGroupSizes as usize).collect();
        vec![
            ("PCI ID", format!("{:04x}:{:04x}", self.pci_ids[0], self.pci_ids[1])),
            ("Driver version", format!("{}.{}.{}", version >> 24, version >> 16 & 0xff, version & 0xffff)),
            ("SPIR-V version", self.spirv_version.map_or("none".into(), |(major, minor)| format!("{major}.{minor}"))),
            ("Integrated", yes_or_no(self.is_integrated)),
            ("Double precision", yes_or_no(self.has_double)),
            ("Copy engine", yes_or_no(self.copy_engine.is_some())),
            ("Hardware threads", self.hardware_threads.to_string()),
            ("Subgroup sizes", format!("{subgroups:?}")),
            ("Most threads in a team", compute.maxTotalGroupSize.to_string()),
            ("Shared local memory", format!("{} bytes", compute.maxSharedLocalMemory)),
        ]
    }
}
