//! An image that the driver has built for one device: its globals and its kernels.

use crate::{
    api::*,
    card::{Card, Queues},
    compiler::{Compiler, Module},
    container::{self, Format, Variant},
    kernel::Kernel,
    spirv::{self, EntryPoint, Spirv},
};
use omptarget_gpu::{Global, Module as _, Symbols};
use omptarget_sdk::{Error, Image, Launch, Result};
use std::{
    collections::{HashMap, HashSet},
    ffi::{CStr, CString},
    ptr,
};

/// The globals through which a runtime talks to the device runtime begin or end like this.
const RUNTIME_PREFIXES: [&[u8]; 3] = [b"__omp_rtl_device_environment", b"__init_array_", b"__fini_array_"];
const RUNTIME_SUFFIXES: [&[u8]; 2] = [b"_kernel_environment", b"_exec_mode"];

/// The variables and kernels that a variant's code declares.
#[derive(Default)]
struct Metadata {
    variables: Vec<Vec<u8>>,
    /// Only SPIR-V gives them.
    entry_points: HashMap<Vec<u8>, EntryPoint>,
    /// Only SPIR-V shows which kernels cannot print.
    silent_kernels: HashSet<Vec<u8>>,
    has_raw_constructors: bool,
}

pub struct Program {
    pub queues: &'static Queues,
    modules: Vec<Module>,
    /// The module of each kernel.
    kernels: HashMap<CString, ze_module_handle_t>,
    metadata: Metadata,
}

impl Program {
    /// Builds the first of the image's variants that the device takes.
    pub fn build(queues: &'static Queues, image: &Image<'_>) -> Result<Self> {
        let compiler = Compiler { hardware: queues.driver().hardware, settings: queues.driver().settings };
        let (modules, metadata) = first_that_works(image, |variant| build_variant(&compiler, variant, image))?;
        let mut kernels = HashMap::new();
        for &Module(module) in &modules {
            // SAFETY: the module is alive, `list` passes room for `count` names, and each ends in a NUL.
            unsafe {
                let names = list(ptr::null(), |count, names| ze!(zeModuleGetKernelNames(module, count, names)))?;
                kernels.extend(names.into_iter().map(|name| (CStr::from_ptr(name).to_owned(), module)));
            }
        }
        let program = Self { queues, modules, kernels, metadata };
        program.check_constructors()?;
        Ok(program)
    }

    /// Kernels must not run on objects that were never constructed.
    fn check_constructors(&self) -> Result<()> {
        let has_constructors = self.metadata.has_raw_constructors || self.kernels.contains_key(Self::INIT_KERNEL);
        if has_constructors && !self.metadata.variables.iter().any(|name| name.starts_with(b"__init_array_object_")) {
            return Err(Error::new(
                "the image has global objects with constructors, and no list by which to run them (Clang 22 makes \
                 none for spirv64): initialise them with constants or in a target region",
            ));
        }
        Ok(())
    }

    pub fn variable_names(&self) -> Vec<&[u8]> {
        self.metadata.variables.iter().map(Vec::as_slice).collect()
    }

    pub fn module_of(&self, kernel: &CStr) -> Option<ze_module_handle_t> {
        self.kernels.get(kernel).copied()
    }

    pub fn may_print(&self, kernel: &CStr) -> bool {
        !self.metadata.silent_kernels.contains(kernel.to_bytes())
    }

    pub fn entry_point(&self, kernel: &CStr) -> Option<&EntryPoint> {
        self.metadata.entry_points.get(kernel.to_bytes())
    }
}

/// 2 if the device takes a native variant, 1 if it can compile one.
pub fn rank(compiler: &Compiler<'_>, image: &Image<'_>) -> Result<i32> {
    first_that_works(image, |variant| match variant.format {
        // Only the driver knows which binaries suit the device.
        Format::Native => compiler.build(Format::Native, &variant.parts, &variant.options).map(|_| 2),
        Format::Spirv => spirv_version(compiler).map(|_| 1),
    })
}

fn first_that_works<T>(image: &Image<'_>, attempt: impl Fn(&Variant<'_>) -> Result<T>) -> Result<T> {
    let mut failures = Vec::new();
    for variant in container::variants(image.bytes)? {
        match attempt(&variant) {
            Ok(outcome) => return Ok(outcome),
            Err(error) => failures.push(error.to_string()),
        }
    }
    Err(Error::new(failures.join("\nIn the image's next variant: ")))
}

fn spirv_version(compiler: &Compiler<'_>) -> Result<(u8, u8)> {
    compiler.hardware.spirv_version.ok_or_else(|| Error::new("the device's driver takes no SPIR-V"))
}

fn build_variant(compiler: &Compiler<'_>, variant: &Variant<'_>, image: &Image<'_>) -> Result<(Vec<Module>, Metadata)> {
    let mut outline = Metadata::default();
    if variant.format == Format::Native {
        // Older binaries have no symbol table, and the driver judges whether one is damaged.
        for symbols in variant.parts.iter().filter_map(|part| Symbols::parse(part).ok()) {
            outline.variables.extend(symbols.names().iter().map(|name| name.to_vec()));
        }
        return Ok((compiler.build(Format::Native, &variant.parts, &variant.options)?, outline));
    }
    let entries: HashSet<_> = image.entries().map(|entry| entry.name.to_bytes()).collect();
    let is_wanted = |name: &[u8]| {
        entries.contains(name)
            || RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || RUNTIME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    };
    let parsed = variant.parts.iter().map(|part| Spirv::parse(part)).collect::<Result<Vec<_>>>()?;
    outline.silent_kernels = spirv::silent_kernels(&parsed);
    let mut parts = Vec::new();
    for spirv in parsed {
        parts.push(spirv.repaired(spirv_version(compiler)?, is_wanted)?);
        outline.variables.extend(spirv.variables.into_iter().map(|variable| variable.name));
        outline.has_raw_constructors |= spirv.has_raw_constructors;
        outline.entry_points.extend(spirv.kernels);
    }
    Ok((compiler.build(Format::Spirv, &parts, &variant.options)?, outline))
}

impl omptarget_gpu::Module for Program {
    type Driver = &'static Card;

    const INIT_KERNEL: &CStr = c"spirv$device$init";
    const FINI_KERNEL: &CStr = c"spirv$device$fini";

    fn queues(&self) -> &Queues {
        self.queues
    }

    fn global(&self, name: &CStr) -> Result<Option<Global>> {
        for module in &self.modules {
            let mut size = 0;
            // SAFETY: the module is alive, and the name ends in a NUL.
            match output(|out| unsafe { ze!(zeModuleGetGlobalPointer(module.0, name.as_ptr(), &mut size, out)) }) {
                Ok(address) => return Ok(Some(Global { address: address as usize, size })),
                // The specification has the first for a name that is missing; releases of Intel's driver give each.
                Err(Failure {
                    code:
                        ZE_RESULT_ERROR_INVALID_GLOBAL_NAME
                        | ZE_RESULT_ERROR_INVALID_ARGUMENT
                        | ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
                    ..
                }) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(None)
    }

    fn run(&self, name: &CStr) -> Result<()> {
        let kernel = Kernel::create(self, name)?;
        let launch = Launch { teams: [1; 3], threads: [1; 3], ..Launch::default() };
        // SAFETY: the kernel takes no arguments, and outlasts the wait.
        self.queues.at_once(|pending| unsafe { kernel.launch(launch, self.queues, pending) })
    }
}
