//! What the device runtime in an image needs between loading and the first kernel, and before unloading.

use crate::{Driver, Global, Gpu, Module, profile::Profile, rpc};
use bytemuck::{Pod, Zeroable};
use omptarget_sdk::{Error, Image, MemoryKind, Result, ffi};
use std::ffi::{CStr, CString};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceEnvironment {
    debug_bits: u32,
    device_count: i32,
    device_number: i32,
    shared_bytes: u32,
    clock_hertz: u64,
    call_table: u64,
    call_table_length: u64,
    parallelism: u64,
}

/// From Clang 16 on, and before.
const ENVIRONMENT_NAMES: [&CStr; 2] = [c"__omp_rtl_device_environment", c"omptarget_device_environment"];
/// The structure has only grown at its end: Clang 14 to 16, 17, and from 18 on.
const ENVIRONMENT_SIZES: [usize; 3] = [16, 24, size_of::<DeviceEnvironment>()];
const POINTER: usize = size_of::<u64>();

/// What must be undone before an image is unloaded.
#[derive(Debug, Default)]
pub struct StartedImage {
    destructors: Functions,
    profile: Option<Profile>,
    call_table: Option<Global>,
    connection: Option<rpc::Connection>,
}

/// An image's constructors, or its destructors.
#[derive(Debug, Default)]
enum Functions {
    #[default]
    None,
    /// The linker has put them in an array.
    Linked,
    /// The globals that point at them, by priority.
    Objects(Vec<CString>),
}

impl Functions {
    /// `kind` is "init" or "fini", and `kernel` is what calls them.
    fn find<M: Module>(symbols: &[&[u8]], kernel: &CStr, kind: &str) -> Result<Self> {
        if M::LINKER_BUILDS_ARRAYS {
            return Ok(if symbols.contains(&kernel.to_bytes()) { Self::Linked } else { Self::None });
        }
        let objects = by_priority(symbols, kind)?;
        Ok(if objects.is_empty() { Self::None } else { Self::Objects(objects) })
    }

    fn call(&self, module: &impl Module, kernel: &CStr, kind: &str) -> Result<()> {
        let run = || {
            let (server, driver) = (module.queues().rpc(), module.queues().driver());
            let ran = if server.has_started() {
                server.begin().and_then(|()| server.end(module.run(kernel), driver))
            } else {
                module.run(kernel)
            };
            ran.map_err(|error| Error::new(format_args!("in {}: {error}", kernel.to_string_lossy())))
        };
        match self {
            Self::None => Ok(()),
            Self::Linked => run(),
            Self::Objects(objects) => with_array(module, kind, objects, run),
        }
    }
}

impl Gpu {
    /// Writes the device environment, connects the RPC client and runs the constructors. `symbols` are the image's
    /// names in its own order.
    pub fn start_image<M: Module>(&self, module: &M, image: &Image<'_>, symbols: &[&[u8]]) -> Result<StartedImage> {
        let destructors = Functions::find::<M>(symbols, M::FINI_KERNEL, "fini")?;
        let constructors = Functions::find::<M>(symbols, M::INIT_KERNEL, "init")?;
        let profile = Profile::find(module, image.bytes, symbols);
        let mut started = StartedImage { destructors, profile, ..StartedImage::default() };
        let outcome = self
            .write_environment(module, image, &mut started.call_table)
            .and_then(|()| rpc::connect(module, &self.limits).map(|connection| started.connection = connection))
            .and_then(|()| constructors.call(module, M::INIT_KERNEL, "init"));
        if outcome.is_err() {
            // The first failure is the one to report.
            let _ = started.release(module);
        }
        outcome.map(|()| started)
    }

    fn write_environment(&self, module: &impl Module, image: &Image<'_>, table: &mut Option<Global>) -> Result<()> {
        let found = ENVIRONMENT_NAMES.iter().find_map(|name| module.global(name).transpose());
        // The optimiser drops the global if no kernel reads it.
        let Some(global) = found.transpose()? else { return Ok(()) };
        if !ENVIRONMENT_SIZES.contains(&global.size) {
            return Err(Error::new(format_args!(
                "the image's device environment has {} bytes, which no compiler that this runtime knows would emit",
                global.size
            )));
        }
        let calls = indirect_calls(module, image)?;
        if !calls.is_empty() {
            let bytes = bytemuck::cast_slice(&calls);
            module.write(*table.insert(allocate(module, bytes.len())?), bytes)?;
        }
        let environment = DeviceEnvironment {
            debug_bits: self.settings.debug_bits,
            device_count: self.identity.count,
            device_number: self.identity.number,
            shared_bytes: self.settings.shared_bytes,
            clock_hertz: module.clock_hertz(),
            call_table: table.map_or(0, |table| table.address as u64),
            call_table_length: calls.len() as u64,
            parallelism: self.limits.parallelism,
        };
        module.write(global, &bytemuck::bytes_of(&environment)[..global.size])
    }
}

impl StartedImage {
    /// Runs the destructors, and writes the profile.
    pub fn stop<M: Module>(self, module: &M) -> Result<()> {
        let destroyed = self.destructors.call(module, M::FINI_KERNEL, "fini");
        self.profile.iter().for_each(|profile| profile.write(module));
        destroyed.and(self.release(module))
    }

    fn release(&self, module: &impl Module) -> Result<()> {
        self.connection.inspect(|connection| module.queues().rpc().release(connection));
        // SAFETY: `allocate` gave the table, and both callers have waited for the image's last kernel.
        self.call_table.map_or(Ok(()), |table| unsafe { module.queues().driver().free(table.address) })
    }
}

/// Pairs of a host and a device address, sorted for the device's binary search.
fn indirect_calls(module: &impl Module, image: &Image<'_>) -> Result<Vec<[u64; 2]>> {
    let mut pairs = Vec::new();
    for entry in image.entries() {
        let slots = if entry.flags & ffi::TGT_ENTRY_VTABLE != 0 {
            entry.size / POINTER
        } else if entry.flags & ffi::TGT_ENTRY_INDIRECT != 0 {
            1
        } else {
            continue;
        };
        let (host, device) = (entry.host_address as u64, read_pointer(module, entry.name)?);
        pairs.extend((0..slots).map(|slot| (slot * POINTER) as u64).map(|offset| [host + offset, device + offset]));
    }
    pairs.sort_unstable();
    pairs.dedup();
    Ok(pairs)
}

/// The globals `__KIND_array_object_*_PRIORITY`, lowest priority first. The fini kernel walks its array backwards.
fn by_priority(symbols: &[&[u8]], kind: &str) -> Result<Vec<CString>> {
    let prefix = format!("__{kind}_array_object_");
    let mut objects = Vec::new();
    for &symbol in symbols.iter().filter(|symbol| symbol.starts_with(prefix.as_bytes())) {
        let name = String::from_utf8_lossy(symbol);
        let priority = name.rsplit('_').next().and_then(|digits| digits.parse::<u32>().ok());
        let priority = priority.ok_or_else(|| Error::new(format_args!("the image's {name} ends in no priority")))?;
        objects.push((priority, CString::new(symbol).map_err(Error::new)?));
    }
    objects.sort_by_key(|&(priority, _)| priority);
    Ok(objects.into_iter().map(|(_, name)| name).collect())
}

/// Builds the array that a linker would have, for the length of `run`.
fn with_array(module: &impl Module, kind: &str, objects: &[CString], run: impl FnOnce() -> Result<()>) -> Result<()> {
    let functions = objects.iter().map(|name| read_pointer(module, name)).collect::<Result<Vec<u64>>>()?;
    let bytes: &[u8] = bytemuck::cast_slice(&functions);
    let array = allocate(module, bytes.len())?;
    let call = || {
        module.write(array, bytes)?;
        for (bound, address) in [("start", array.address), ("end", array.address + array.size)] {
            let name = CString::new(format!("__{kind}_array_{bound}")).map_err(Error::new)?;
            let global = module.global(&name)?.filter(|global| global.size == POINTER);
            module.write(global.ok_or_else(|| lacks_pointer(&name))?, &address.to_le_bytes())?;
        }
        run()
    };
    let called = call();
    // SAFETY: the kernel has ended.
    called.and(unsafe { module.queues().driver().free(array.address) })
}

fn allocate(module: &impl Module, size: usize) -> Result<Global> {
    Ok(Global { address: module.queues().allocate(size, MemoryKind::Device)?, size })
}

pub(crate) fn read_pointer(module: &impl Module, name: &CStr) -> Result<u64> {
    let bytes = module.value(name)?.and_then(|bytes| bytes.try_into().ok());
    bytes.map(u64::from_le_bytes).ok_or_else(|| lacks_pointer(name))
}

fn lacks_pointer(name: &CStr) -> Error {
    Error::new(format_args!("the image lacks the pointer {name:?}"))
}
