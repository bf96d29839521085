//! Kernels and their launches.

use crate::{
    api::*,
    card::{Pending, Queues},
    program::Program,
    spirv::{Parameter, WORD},
    stream::{AppendArguments, Engine},
};
use omptarget_gpu::{Gpu, Module, NO_LAUNCH_ENVIRONMENT};
use omptarget_sdk::{Error, Launch, Result, ffi, support::message};
use std::{ffi::CStr, ptr, sync::Mutex};

/// Any block may be behind a mapped pointer, and so must be resident.
const INDIRECT_ACCESS: u32 =
    ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST | ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE | ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;

/// The driver's kernel, which holds the arguments between the calls that set them and the launch that copies them. It
/// is dropped before its module, with no launch pending.
struct Handle(ze_kernel_handle_t);

impl Drop for Handle {
    fn drop(&mut self) {
        if releases_objects() {
            // SAFETY: its module is alive and no launch is pending, as the type requires. It fails only on a lost
            // device, which the next call reports.
            let _ = unsafe { ze!(zeKernelDestroy(self.0)) };
        }
    }
}

pub struct Kernel {
    handle: Mutex<Handle>,
    /// A copy of the card's, with this kernel's subgroup size.
    gpu: Gpu,
    description: omptarget_gpu::Kernel,
    parameters: Vec<Parameter>,
    argument_count: usize,
    may_print: bool,
    max_threads: u32,
    /// The shared local memory that the kernel's own variables leave free, per parameter that takes some.
    free_local_bytes: Option<u32>,
}

impl Kernel {
    pub fn create(program: &Program, name: &CStr) -> Result<Self> {
        let card = *program.queues.driver();
        card.check_usable()?;
        let module = program.module_of(name).ok_or_else(|| Error::new(format_args!("the image lacks {name:?}")))?;
        let wanted = tagged!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr());
        let initial = tagged!(ze_kernel_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
        // SAFETY: the module is alive and linked, the structures are tagged, and no other thread has the kernel.
        let (handle, properties) = unsafe {
            let handle = Handle(card.check_status(output(|out| ze!(zeKernelCreate(module, &wanted, out))))?);
            ze!(zeKernelSetIndirectAccess(handle.0, INDIRECT_ACCESS))?;
            let properties = filled(initial, |out| ze!(zeKernelGetProperties(handle.0, out)))?;
            (handle, properties)
        };
        let words = || vec![WORD; properties.numKernelArgs as usize];
        let parameters = program.entry_point(name).map_or_else(words, |entry| entry.parameters.clone());
        // A region that names a variable has a parameter for it, after the hidden one.
        if program.entry_point(name).is_some_and(|entry| entry.is_empty && entry.parameters.len() > 1) {
            message::warning(format_args!(
                "kernel {name:?} has no code. Clang 22 drops the body of an ompx_bare kernel for spirv64 unless it is \
                 built with -O0"
            ));
        }
        let compute = &card.hardware.compute;
        let local_parameters = parameters.iter().filter(|&&parameter| parameter == Parameter::SharedLocal).count();
        let spare_local_bytes = compute.maxSharedLocalMemory.saturating_sub(properties.localMemSize);
        let mut gpu = card.gpu.clone();
        gpu.limits.warp = properties.maxSubgroupSize.max(1);
        Ok(Self {
            handle: Mutex::new(handle),
            // SPIR-V's constants have a layout only once they are on the device.
            description: omptarget_gpu::Kernel::describe(name, |global| program.value(global))?,
            argument_count: parameters.len() - local_parameters,
            parameters,
            may_print: program.may_print(name),
            max_threads: match gpu.limits.warp.saturating_mul(properties.maxNumSubgroups) {
                0 => compute.maxTotalGroupSize,
                limit => limit.min(compute.maxTotalGroupSize),
            },
            free_local_bytes: spare_local_bytes.checked_div(local_parameters as u32),
            gpu,
        })
    }

    /// # Safety
    /// The arguments are what the kernel expects, and it outlives the launch.
    #[inline]
    pub unsafe fn launch(&self, mut launch: Launch<'_>, queues: &Queues, pending: &mut Pending) -> Result<()> {
        queues.driver().check_usable()?;
        self.check_arguments(&launch)?;
        let mut geometry = self.gpu.geometry(&self.description, self.max_threads, &launch)?;
        geometry.shared_bytes =
            self.description.fit_shared_memory(geometry.shared_bytes, self.free_local_bytes, &launch)?;
        let stream = queues.stream_for_launch(&self.description, &geometry, &mut launch, pending)?;
        // The device runtime does not look at an environment that is absent, but the driver looks at every pointer.
        if let Some(index) = launch.environment_index.filter(|&index| launch.arguments[index] == NO_LAUNCH_ENVIRONMENT)
        {
            launch.arguments[index] = 0;
        }
        // Other threads must not wait for the kernel while this one waits for the device.
        stream.make_room()?;
        let locked = self.handle.lock().unwrap();
        let (kernel, [x, y, z]) = (locked.0, geometry.threads);
        // SAFETY: this thread holds the kernel's lock.
        unsafe { ze!(zeKernelSetGroupSize(kernel, x, y, z)) }?;
        self.set_arguments(&locked, launch.arguments, geometry.shared_bytes)?;
        let [x, y, z] = geometry.teams;
        let teams = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
        // SAFETY: this thread holds the kernel's lock and owns the list, and the arguments are right by the contract.
        stream.append(Engine::Compute, |AppendArguments { list, done, wait_count, waits }| unsafe {
            ze!(zeCommandListAppendLaunchKernel(list, kernel, &teams, done, wait_count, waits))
        })?;
        if self.may_print {
            stream.expect_output();
        }
        Ok(())
    }

    #[inline]
    fn check_arguments(&self, launch: &Launch<'_>) -> Result<()> {
        let (given, taken) = (launch.arguments.len(), self.argument_count);
        if launch.flags & ffi::TGT_LAUNCH_PACKED != 0 {
            return Err(Error::new("Level Zero devices do not run the kernels of CUDA or HIP programs"));
        }
        if given != taken {
            return Err(Error::new(format_args!("the kernel takes {taken} arguments, and the program passes {given}")));
        }
        Ok(())
    }

    #[inline]
    fn set_arguments(&self, handle: &Handle, arguments: &[u64], local_bytes: u32) -> Result<()> {
        let mut arguments = arguments.iter();
        for (index, &parameter) in self.parameters.iter().enumerate() {
            let (size, value) = match parameter {
                // A size without a value allocates, and the driver refuses an empty allocation.
                Parameter::SharedLocal => (local_bytes.max(1) as usize, None),
                // Older drivers take a null pointer only as no value, which every driver reads as 0.
                Parameter::Value(size) => (size, arguments.next().filter(|&&value| value != 0)),
            };
            let address = value.map_or(ptr::null(), ptr::from_ref).cast();
            // SAFETY: this thread holds the kernel's lock, and no value is larger than its word.
            unsafe { ze!(zeKernelSetArgumentValue(handle.0, index as u32, size, address)) }
                .map_err(|failure| refused_argument(failure, index, value.copied().unwrap_or(0)))?;
        }
        Ok(())
    }
}

#[cold]
fn refused_argument(failure: Failure, index: usize, value: u64) -> Error {
    let advice = if failure.code == ZE_RESULT_ERROR_INVALID_ARGUMENT {
        ". Intel's drivers before September 2023 refuse a pointer outside their blocks, such as an unmapped one or the base \
         of an array section that starts after 0"
    } else {
        ""
    };
    Error::new(format_args!("kernel argument {index} is {value:#x}: {failure}{advice}"))
}
