//! An image that the driver has loaded. Its context must be current.

use crate::{
    context::{Context, Handle},
    device::Cuda,
    driver::{self, call, query},
    kernel::{Function, Kernel},
    status::Status,
    turns::Turns,
};
use cuda_driver_sys::CUjit_option;
use omptarget_cuda_image::{Format, HostCalls};
use omptarget_gpu::{Geometry, Global, Module as _, Queues, StartedImage, Symbols};
use omptarget_sdk::{Entry, Error, Image, Result, ffi};
use std::{
    collections::{HashMap, HashSet},
    ffi::{CStr, CString, c_void},
    sync::Arc,
};

pub struct Module {
    handle: Handle<ffi::CUmod_st>,
    started: StartedImage,
    /// The kernels that the host program names.
    kernels: HashMap<CString, omptarget_gpu::Kernel>,
    turns: Option<Arc<Turns>>,
    host_calls: HostCalls,
}

impl Module {
    pub(crate) fn load(device: &Cuda, image: &Image<'_>) -> Result<Self> {
        let (format, _) = device.card.rank(image)?;
        // The driver is not told an image's size, so a truncated one must not reach it.
        let symbols = matches!(format, Format::Cubin(_)).then(|| Symbols::parse(image.bytes)).transpose()?;
        let names = symbols.as_ref().map_or_else(|| ptx_words(image.bytes), |symbols| symbols.names().to_vec());
        let loaded = Loaded { device, handle: load_bytes(image.bytes, format)? };
        let start = || {
            Ok(Self {
                handle: loaded.handle,
                kernels: loaded.describe_kernels(image, &names, symbols.as_ref())?,
                started: device.gpu.start_image(&loaded, image, &names)?,
                turns: omptarget_gpu::Kernel::share_reduction_buffer(&names).then(Arc::default),
                host_calls: match format {
                    // A device runtime that debugs prints from anywhere.
                    _ if device.gpu.settings.debug_bits != 0 => HostCalls::Everywhere,
                    Format::Cubin(_) => HostCalls::of_cubin(image.bytes),
                    _ => HostCalls::of_ptx(&names),
                },
            })
        };
        start().inspect_err(|_| {
            // The first failure is the one to report.
            let _ = loaded.unload();
        })
    }

    pub(crate) fn variable(&self, device: &Cuda, entry: &Entry<'_>) -> Result<Option<usize>> {
        Loaded { device, handle: self.handle }.variable(entry)
    }

    pub(crate) fn kernel(&self, name: &CStr) -> Option<Kernel> {
        let calls_host = self.host_calls.include(name.to_bytes());
        Some(Kernel::new(self.handle, self.kernels.get(name)?.clone(), self.turns.clone(), calls_host))
    }

    pub(crate) fn unload(self, device: &Cuda) -> Result<()> {
        let loaded = Loaded { device, handle: self.handle };
        let stopped = self.started.stop(&loaded);
        stopped.and(self.turns.map_or(Ok(()), |turns| turns.end())).and(loaded.unload())
    }
}

/// The distinct words of PTX, among which are its symbols.
fn ptx_words(text: &[u8]) -> Vec<&[u8]> {
    let mut seen = HashSet::new();
    let words = text.split(|&byte| !byte.is_ascii_alphanumeric() && !b"_$".contains(&byte));
    words.filter(|word| seen.insert(*word)).collect()
}

fn load_bytes(image: &[u8], format: Format) -> Result<Handle<ffi::CUmod_st>> {
    // The driver reads ELF structures in place, and PTX up to a zero byte.
    let mut copy = Vec::<u64>::new();
    let mut start = image.as_ptr().cast::<u64>();
    if !matches!(format, Format::Cubin(_)) || !start.is_aligned() {
        copy.resize(image.len() / size_of::<u64>() + 1, 0);
        object::bytes_of_slice_mut(&mut copy)[..image.len()].copy_from_slice(image);
        start = copy.as_ptr();
    }
    let mut log = [0u8; 2048];
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        .map(|option| option as u32);
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    // SAFETY: the image is whole, and the log is longer than the driver is told.
    let loaded = unsafe { query!(cuModuleLoadDataEx(_, start.cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())) };
    loaded.map(Handle).map_err(|failure| {
        let mut text = failure.to_string();
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        if !log.trim().is_empty() {
            text += &format!(". Its log: {}", log.trim().replace('\n', "; "));
        }
        Error::new(format_args!("{text}. The driver supports CUDA {}", driver::version()))
    })
}

struct Loaded<'a> {
    device: &'a Cuda,
    handle: Handle<ffi::CUmod_st>,
}

impl Loaded<'_> {
    fn describe_kernels(
        &self,
        image: &Image<'_>,
        names: &[&[u8]],
        symbols: Option<&Symbols<'_>>,
    ) -> Result<HashMap<CString, omptarget_gpu::Kernel>> {
        let names: HashSet<&[u8]> = names.iter().copied().collect();
        let constant = |name: &CStr| match symbols.and_then(|symbols| symbols.value(name.to_bytes())) {
            Some(stored) => Ok(Some(stored.to_vec())),
            None if names.contains(name.to_bytes()) => self.value(name),
            None => Ok(None),
        };
        let kernels = image.entries().filter(|entry| entry.is_kernel() && names.contains(entry.name.to_bytes()));
        kernels.map(|entry| Ok((entry.name.into(), omptarget_gpu::Kernel::describe(entry.name, constant)?))).collect()
    }

    fn unload(&self) -> Result<()> {
        // SAFETY: the handle is not used again, and no kernel of the module is pending.
        Ok(unsafe { call!(cuModuleUnload(self.handle.0)) }?)
    }
}

impl omptarget_gpu::Module for Loaded<'_> {
    type Driver = Context;

    const INIT_KERNEL: &'static CStr = c"nvptx$device$init";
    const FINI_KERNEL: &'static CStr = c"nvptx$device$fini";

    fn queues(&self) -> &Queues<Context> {
        &self.device.queues
    }

    fn global(&self, name: &CStr) -> Result<Option<Global>> {
        let (mut address, mut size) = (0, 0);
        // SAFETY: the module is loaded, and the rest are a C string and places for the results.
        match unsafe { call!(cuModuleGetGlobal_v2(&mut address, &mut size, self.handle.0, name.as_ptr())) } {
            Err(failure) if failure.is(Status::CUDA_ERROR_NOT_FOUND) => Ok(None),
            outcome => Ok(outcome.map(|()| Some(Global { address: address as usize, size }))?),
        }
    }

    fn run(&self, kernel: &CStr) -> Result<()> {
        let function = Function::find(self.device, self.handle, kernel)?;
        self.queues().at_once(|pending| {
            let own = self.queues().stream(pending)?;
            own.has_output.set(true);
            // SAFETY: these kernels have no parameters.
            unsafe { function.launch(own.stream, &Geometry::ONE_THREAD, &mut [], 0) }
        })
    }
}
