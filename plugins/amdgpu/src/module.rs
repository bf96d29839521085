//! An image that ROCr has loaded.

use crate::{
    code_object::{self, KernelMetadata},
    context::Context,
    device::AmdGpu,
    fault,
    host_calls::{self, Callers},
    hsa::*,
    kernel::{Function, Kernel},
};
use omptarget_gpu::{Driver, Geometry, Global, Module as _, Queues, StartedImage, Symbols, process, words::damaged};
use omptarget_sdk::{Entry, Error, Image, Launch, MemoryKind, Result};
use std::{
    collections::HashMap,
    ffi::{CStr, CString},
    ptr,
    sync::Arc,
};

/// In the device runtimes of releases 18 to 21, `malloc` takes from here and `free` does nothing.
const HEAP: &CStr = c"__omp_rtl_device_memory_pool";
/// LLVM's size. A small GPU gets less.
const DEFAULT_HEAP_BYTES: usize = 512 << 20;

pub struct Module {
    code: Code,
    started: StartedImage,
    /// The kernels that the host program names.
    kernels: HashMap<CString, Arc<Kernel>>,
}

/// What must go back to ROCr.
struct Code {
    executable: hsa_executable_t,
    /// The executable refers to it, and through it to the image.
    reader: hsa_code_object_reader_t,
    heap: Option<usize>,
    /// An RDNA GPU runs waves of 32, unless the image was built with `-mwavefrontsize64`.
    wavefront: Option<u32>,
    calls_host: bool,
    /// The kernels for constructors and destructors. The latter runs at exit, when ROCr's loader may be gone.
    special_kernels: HashMap<&'static CStr, Function>,
}

impl Module {
    pub(crate) fn load(device: &AmdGpu, image: &Image<'_>) -> Result<Self> {
        device.context.agent.rank(image.bytes)?;
        let (symbols, metadata) = (Symbols::parse(image.bytes)?, code_object::kernels(image.bytes)?);
        let callers = Callers::find(image.bytes, symbols.names(), &device.context.agent.target().processor);
        host_calls::check(symbols.names(), &metadata, &callers)?;
        let mut code = Code::new(device, image.bytes)?;
        code.calls_host = callers.exist();
        code.wavefront = metadata.iter().map(|kernel| kernel.wavefront).filter(|size| [32, 64].contains(size)).max();
        let metadata = metadata.iter().map(|kernel| (kernel.name.as_bytes(), kernel)).collect();
        let mut start = || {
            code.load(device, image.bytes)?;
            for name in [Loaded::INIT_KERNEL, Loaded::FINI_KERNEL] {
                let function = code.on(device).function(&metadata, name)?;
                code.special_kernels.extend(function.map(|function| (name, function)));
            }
            let kernels = code.on(device).kernels(image, &symbols, &metadata, &callers)?;
            code.make_heap(device)?;
            Ok((device.gpu.start_image(&code.on(device), image, symbols.names())?, kernels))
        };
        match start() {
            Ok((started, kernels)) => Ok(Self { code, started, kernels }),
            Err(error) => {
                // The first failure is the one to report.
                let _ = fault::release(|| code.unload(device));
                Err(error)
            }
        }
    }

    pub(crate) fn variable(&self, device: &AmdGpu, entry: &Entry<'_>) -> Result<Option<usize>> {
        let address = self.code.on(device).variable(entry)?;
        Ok(address.inspect(|&address| device.variables.add(self.code.executable, entry, address)))
    }

    pub(crate) fn kernel(&self, name: &CStr) -> Option<Arc<Kernel>> {
        self.kernels.get(name).cloned()
    }

    pub(crate) fn unload(self, device: &AmdGpu) -> Result<()> {
        device.variables.remove(self.code.executable);
        self.started.stop(&self.code.on(device))?;
        // By then the destructors of ROCr's own statics may have run.
        if process::is_exiting() { Ok(()) } else { self.code.unload(device) }
    }
}

impl Code {
    fn new(device: &AmdGpu, image: &[u8]) -> Result<Self> {
        let profile = device.context.agent.number(HSA_AGENT_INFO_PROFILE)?;
        // SAFETY: the core keeps an image valid until it is unloaded. The reader is destroyed only if nothing uses it.
        unsafe {
            let reader = query!(hsa_code_object_reader_create_from_memory(image.as_ptr().cast(), image.len()))?;
            let executable =
                query!(hsa_executable_create_alt(profile, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, ptr::null()))
                    .inspect_err(|_| _ = rocr().hsa_code_object_reader_destroy(reader))?;
            Ok(Self {
                executable,
                reader,
                heap: None,
                wavefront: None,
                calls_host: true,
                special_kernels: HashMap::new(),
            })
        }
    }

    fn load(&self, device: &AmdGpu, image: &[u8]) -> Result<()> {
        let (agent, no_options) = (device.context.agent, ptr::null());
        device.variables.bind(image, self.executable, agent)?;
        // SAFETY: both handles are live, and the last parameter may be null.
        let loaded = unsafe {
            let (executable, reader) = (self.executable, self.reader);
            call!(hsa_executable_load_agent_code_object(executable, agent.handle, reader, no_options, ptr::null_mut()))
                .and_then(|()| call!(hsa_executable_freeze(executable, no_options)))
        };
        loaded.map_err(|failure| {
            // Generic targets came with that version too.
            if code_object::version(image) < 6 || failure.status == HSA_STATUS_ERROR_OUT_OF_RESOURCES {
                return failure.into();
            }
            Error::new(format_args!(
                "{failure}. This ROCm may be too old for a code object of version 6: build the program with \
                 -mcode-object-version=5 --offload-arch={}",
                agent.target().processor
            ))
        })
    }

    fn make_heap(&mut self, device: &AmdGpu) -> Result<()> {
        let Some(global) = self.on(device).global(HEAP)? else { return Ok(()) };
        let default = DEFAULT_HEAP_BYTES.min(device.context.agent.memory_bytes / 32);
        let size = device.gpu.settings.heap_bytes.map_or(default, |bytes| bytes as usize);
        let block = device.queues.allocate(size, MemoryKind::Device).map_err(|error| {
            Error::new(format_args!("for the {size} bytes of the kernels' heap (LIBOMPTARGET_HEAP_SIZE): {error}"))
        })?;
        self.heap = Some(block);
        // The device runtime finds the heap's end by adding the second word to the address of this global, not to the
        // first word. With the true size, `malloc` would either overrun the heap or trap at once.
        let words = [block, (block + size).wrapping_sub(global.address)].map(|word| word as u64);
        self.on(device).write(global, object::bytes_of_slice(&words))
    }

    fn on<'a>(&'a self, device: &'a AmdGpu) -> Loaded<'a> {
        Loaded { device, code: self }
    }

    fn unload(&self, device: &AmdGpu) -> Result<()> {
        // SAFETY: none of the image's kernels is pending, and its handles are not used again.
        unsafe {
            call!(hsa_executable_destroy(self.executable))?;
            call!(hsa_code_object_reader_destroy(self.reader))?;
            self.heap.map_or(Ok(()), |heap| device.context.free(heap))
        }
    }
}

type MetadataByName<'a> = HashMap<&'a [u8], &'a KernelMetadata>;

struct Loaded<'a> {
    device: &'a AmdGpu,
    code: &'a Code,
}

impl Loaded<'_> {
    fn symbol(&self, name: &CStr) -> Outcome<hsa_executable_symbol_t> {
        let agent = &self.device.context.agent.handle;
        // SAFETY: the executable is live, and the name is a C string.
        unsafe { query!(hsa_executable_get_symbol_by_name(self.code.executable, name.as_ptr(), agent)) }
    }

    fn function(&self, metadata: &MetadataByName<'_>, name: &CStr) -> Result<Option<Function>> {
        let Some(metadata) = metadata.get(name.to_bytes()) else { return Ok(None) };
        let symbol = self.symbol(&CString::new(metadata.symbol.as_str()).map_err(Error::new)?)?;
        // SAFETY: the attribute has 64 bits.
        let object = unsafe {
            attribute!(u64, hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT))
        }?;
        Function::new(metadata, object, self.device.gpu.settings.stack_bytes).map(Some)
    }

    fn kernels(
        &self,
        image: &Image<'_>,
        symbols: &Symbols<'_>,
        metadata: &MetadataByName<'_>,
        callers: &Callers<'_>,
    ) -> Result<HashMap<CString, Arc<Kernel>>> {
        let exclusive = omptarget_gpu::Kernel::share_reduction_buffer(symbols.names());
        let mut kernels = HashMap::new();
        for entry in image.entries().filter(Entry::is_kernel) {
            let Some(function) = self.function(metadata, entry.name)? else { continue };
            let description =
                omptarget_gpu::Kernel::describe(entry.name, |name| match symbols.value(name.to_bytes()) {
                    Some(stored) => Ok(Some(stored.to_vec())),
                    None => self.value(name),
                })?;
            let calls_host = callers.include(metadata[entry.name.to_bytes()]);
            kernels.insert(entry.name.into(), Arc::new(Kernel { description, function, exclusive, calls_host }));
        }
        Ok(kernels)
    }
}

impl omptarget_gpu::Module for Loaded<'_> {
    type Driver = &'static Context;

    const INIT_KERNEL: &'static CStr = c"amdgcn.device.init";
    const FINI_KERNEL: &'static CStr = c"amdgcn.device.fini";
    const LINKER_BUILDS_ARRAYS: bool = true;

    fn queues(&self) -> &Queues<Self::Driver> {
        &self.device.queues
    }

    fn calls_host(&self) -> bool {
        self.code.calls_host
    }

    fn warp(&self) -> Option<u32> {
        self.code.wavefront
    }

    fn global(&self, name: &CStr) -> Result<Option<Global>> {
        let symbol = match self.symbol(name) {
            Err(failure) if failure.status == HSA_STATUS_ERROR_INVALID_SYMBOL_NAME => return Ok(None),
            found => found?,
        };
        // SAFETY: the address has 64 bits, and the size 32.
        unsafe {
            let address =
                attribute!(usize, hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS))?;
            let size =
                attribute!(u32, hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE))?;
            Ok(Some(Global { address, size: size as usize }))
        }
    }

    fn run(&self, kernel: &CStr) -> Result<()> {
        let function = self.code.special_kernels.get(kernel).ok_or_else(|| damaged("the kernel has no metadata"))?;
        let queues = self.queues();
        // SAFETY: these kernels have no parameters, and are meant for one thread.
        queues.at_once(|pending| unsafe {
            function.launch(queues.stream(pending)?, &Geometry::ONE_THREAD, &Launch::default(), false)
        })
    }

    /// Before ROCm 5.3 it is not known, and `omp_get_wtime` is of no use in a kernel.
    fn clock_hertz(&self) -> u64 {
        self.device.context.agent.long_number(HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY).unwrap_or(0)
    }
}
