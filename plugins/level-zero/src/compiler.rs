//! Compiles and links a variant's modules with the driver, through the cache.

use crate::{
    api::*,
    cache::{Cache, Key},
    container::Format,
    hardware::Hardware,
    settings::Settings,
};
use omptarget_sdk::{Error, Result};
use std::{ffi::CString, ptr};

/// Generic pointers; addresses of globals; and plain 64-bit addressing. Without the last, an access is relative to the
/// allocation that its argument points into, but the base of `map(a[100:10])` lies before its block.
const OPTIONS: &str = "-cl-std=CL2.0 -ze-take-global-address -ze-opt-greater-than-4GB-buffer-required";
/// Exports functions, so that the other parts of a variant can call them.
const LIBRARY_OPTION: &str = "-library-compilation";

/// A module in the driver. No kernel of it outlives it, and no pending work uses it when it is dropped.
pub struct Module(pub ze_module_handle_t);

impl Drop for Module {
    fn drop(&mut self) {
        if releases_objects() {
            // SAFETY: its kernels are gone and no work uses it, as the type requires. It fails only on a lost device,
            // which the next call reports.
            let _ = unsafe { ze!(zeModuleDestroy(self.0)) };
        }
    }
}

pub struct Compiler<'a> {
    pub hardware: &'a Hardware,
    pub settings: &'a Settings,
}

impl Compiler<'_> {
    pub fn build(&self, format: Format, parts: &[impl AsRef<[u8]>], image_options: &str) -> Result<Vec<Module>> {
        let library = if parts.len() > 1 { LIBRARY_OPTION } else { "" };
        let options = [OPTIONS, library, image_options, &self.settings.compiler_options].join(" ");
        let options = CString::new(options).map_err(Error::new)?;
        let build = |code| match (format, &self.settings.cache) {
            (Format::Spirv, Some(cache)) => self.compile_once(cache, code, &options),
            _ => self.create(format, code, &options),
        };
        let modules = parts.iter().map(AsRef::as_ref).map(build).collect::<Result<Vec<_>>>()?;
        link(&modules)?;
        Ok(modules)
    }

    fn compile_once(&self, cache: &Cache, spirv: &[u8], options: &CString) -> Result<Module> {
        // The key omits the device's UUID, so that cards of one model share entries, and the driver's, which holds a
        // time.
        let Hardware { name, pci_ids: [vendor, model], binary_format, driver, .. } = self.hardware;
        let numbers = [vendor, model, &driver.version].map(|number| number.to_le_bytes());
        let key = Key::new(&[spirv, options.as_bytes(), name.as_bytes(), numbers.as_flattened(), binary_format]);
        // The driver may refuse an entry, as for another stepping of the chip.
        if let Some(Ok(module)) = cache.find(&key).map(|binary| self.create(Format::Native, &binary, options)) {
            return Ok(module);
        }
        let module = self.create(Format::Spirv, spirv, options)?;
        // SAFETY: the module is alive, and `list` passes room for `size` bytes.
        let binary = list(0, |size, bytes| unsafe { ze!(zeModuleGetNativeBinary(module.0, size, bytes)) });
        if let Some(binary) = binary.ok().filter(|binary| !binary.is_empty()) {
            cache.store(&key, &binary);
        }
        Ok(module)
    }

    fn create(&self, format: Format, code: &[u8], options: &CString) -> Result<Module> {
        let description = tagged!(
            ze_module_desc_t,
            ZE_STRUCTURE_TYPE_MODULE_DESC,
            format: if format == Format::Spirv { ZE_MODULE_FORMAT_IL_SPIRV } else { ZE_MODULE_FORMAT_NATIVE },
            inputSize: code.len(),
            pInputModule: code.as_ptr(),
            pBuildFlags: options.as_ptr(),
        );
        let (context, device) = (self.hardware.driver.context()?, self.hardware.handle);
        // SAFETY: the handles are of one driver, and the description's pointers outlast the call.
        let create = |log| output(|module| unsafe { ze!(zeModuleCreate(context, device, &description, module, log)) });
        with_log(create).map(Module)
    }
}

fn link(modules: &[Module]) -> Result<()> {
    let mut has_imports = false;
    for module in modules {
        let initial = tagged!(ze_module_properties_t, ZE_STRUCTURE_TYPE_MODULE_PROPERTIES);
        // SAFETY: the module is alive, and the structure is tagged.
        let properties = filled(initial, |out| unsafe { ze!(zeModuleGetProperties(module.0, out)) })?;
        has_imports |= properties.flags & ZE_MODULE_PROPERTY_FLAG_IMPORTS != 0;
    }
    if !has_imports {
        return Ok(());
    }
    let mut handles: Vec<_> = modules.iter().map(|module| module.0).collect();
    // SAFETY: the modules are alive, of one context, and no other thread has them yet.
    with_log(|log| unsafe { ze!(zeModuleDynamicLink(handles.len() as u32, handles.as_mut_ptr(), log)) })
}

/// Makes a call that leaves a log, and adds the log to its failure.
fn with_log<T>(call: impl FnOnce(*mut ze_module_build_log_handle_t) -> Status<T>) -> Result<T> {
    let mut log = ze_module_build_log_handle_t(ptr::null_mut());
    let outcome = call(&mut log);
    if log.0.is_null() {
        return Ok(outcome?);
    }
    let outcome = outcome.map_err(|failure| {
        // SAFETY: the log is alive, and `list` passes room for `size` bytes.
        let bytes = list(0u8, |size, text| unsafe { ze!(zeModuleBuildLogGetString(log, size, text.cast())) });
        with_explanation(failure, &text(&bytes.unwrap_or_default()))
    });
    // SAFETY: this is the log's last use. If it fails, a little memory is lost.
    let _ = unsafe { ze!(zeModuleBuildLogDestroy(log)) };
    outcome
}

fn with_explanation(failure: Failure, log: &str) -> Error {
    let lacks_runtime = failure.code == ZE_RESULT_ERROR_MODULE_LINK_FAILURE && log.contains("__kmpc_");
    let advice = if lacks_runtime { "; it was linked without OpenMP's device runtime for spirv64-intel" } else { "" };
    let heading = if log.is_empty() { "" } else { ". The driver's log:\n" };
    Error::new(format_args!("{failure}{advice}{heading}{log}"))
}
