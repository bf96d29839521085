//! The images and their kernels, which an ordinary CPU device in this process loads and runs.

use crate::{
    context::Context,
    instruction::{self, Instruction},
    memory::MEMORY,
};
use omptarget_cpu::Cpus;
use omptarget_sdk::{
    adapter::Adapter,
    ffi,
    support::{
        lock::{Guard, Lock},
        objects::{self, Object},
    },
};
use omptarget_strict::{
    CodeLocation,
    protocol::{LaunchRequest, Setup, Symbol},
};
use std::{
    collections::BTreeSet,
    ffi::{CStr, CString},
    ops::Range,
    slice,
};

static CPUS: Adapter<Cpus> = Adapter::new();
const DEVICE: i32 = 0;

struct Loaded {
    table: usize,
    /// The start of the image, with offset 0.
    origin: CodeLocation,
    text: Text,
    /// The host's and the device's address of each `indirect` function.
    functions: Vec<(usize, usize)>,
    /// The device's table points into these.
    _symbols: Vec<Symbol>,
}

/// An object's executable segment.
#[derive(Clone, Default)]
struct Text {
    load_address: usize,
    range: Range<usize>,
}

pub struct Images {
    loaded: Vec<Loaded>,
    launched_kernels: BTreeSet<usize>,
}

/// Never held while device code runs, so a signal handler may take it.
static IMAGES: Lock<Images> = Lock::new(Images { loaded: Vec::new(), launched_kernels: BTreeSet::new() });
/// Held while an image loads, so that the newest object is that image.
static LOADING: Lock<()> = Lock::new(());

pub fn pause_loading() -> Guard<'static, ()> {
    LOADING.lock()
}

/// Keeps every other thread out, for `fork`.
pub fn lock() -> Guard<'static, Images> {
    IMAGES.lock()
}

fn last_error() -> String {
    // SAFETY: after a failure the adapter has a C string for this thread.
    unsafe { CStr::from_ptr(CPUS.last_error()) }.to_string_lossy().into()
}

fn succeeded(status: i32) -> Result<(), String> {
    if status == ffi::TGT_SUCCESS { Ok(()) } else { Err(last_error()) }
}

pub fn open_device(setup: &Setup) -> Result<(), String> {
    open_libraries(&setup.libraries);
    CPUS.set_device_number(DEVICE, setup.number, setup.count);
    succeeded(CPUS.init_device(DEVICE))
}

/// A library that fails to load matters only if an image needs it, and then that image's error names it.
fn open_libraries(paths: &[CString]) {
    for path in paths {
        // SAFETY: the path is a C string, and names a runtime library whose constructors the program has already run.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
    }
}

/// Gives the module, then the device's value for each symbol.
pub fn load(
    mut bytes: Vec<u8>,
    image: usize,
    symbols: Vec<Symbol>,
    libraries: &[CString],
) -> Result<Vec<usize>, String> {
    let entry = |symbol: &Symbol| ffi::__tgt_offload_entry {
        addr: symbol.host_address as _,
        name: symbol.name.as_ptr(),
        size: symbol.size as u64,
        flags: symbol.flags as i32,
        data: 0,
    };
    let mut entries: Vec<_> = symbols.iter().map(entry).collect();
    let (code, list) = (bytes.as_mut_ptr_range(), entries.as_mut_ptr_range());
    let mut description = ffi::__tgt_device_image {
        start: code.start.cast(),
        end: code.end.cast(),
        entries_begin: list.start,
        entries_end: list.end,
    };
    let _loading = LOADING.lock();
    open_libraries(libraries);
    // SAFETY: the image and its entries are readable, and a CPU device copies the bytes.
    let table = unsafe { CPUS.load_binary(DEVICE, &mut description).as_ref() }.ok_or_else(last_error)?;
    // SAFETY: the table has one entry for each of the image's.
    let values = unsafe { slice::from_raw_parts(table.entries_begin, entries.len()) }.iter().map(|e| e.addr as usize);

    let holders = symbols.iter().zip(values.clone());
    let holders = holders.filter(|&(symbol, holder)| symbol.flags & ffi::TGT_ENTRY_INDIRECT != 0 && holder != 0);
    // SAFETY: the symbol of an indirect function holds its address.
    let functions =
        holders.map(|(symbol, holder)| (symbol.host_address, unsafe { *(holder as *const usize) })).collect();
    let (origin, table) = (CodeLocation { image, image_size: bytes.len(), offset: 0 }, &raw const *table as usize);
    let text = newest_image();
    IMAGES.lock().loaded.push(Loaded { table, origin, text, functions, _symbols: symbols });
    Ok([table].into_iter().chain(values).collect())
}

fn newest_image() -> Text {
    let text = |object: &Object<'_>| {
        let range = object.segments(libc::PF_X).next().filter(|_| omptarget_cpu::is_image_path(object.name))?;
        Some(Text { load_address: object.bias, range })
    };
    objects::filter_map(text).pop().unwrap_or_default()
}

pub fn unload(table: usize) -> Result<(), String> {
    // SAFETY: the table came from `load`, and the runtime unloads it once.
    let unloaded = succeeded(unsafe { CPUS.unload_binary(DEVICE, table as _) });
    IMAGES.lock().loaded.retain(|image| image.table != table);
    unloaded
}

pub fn launch(request: LaunchRequest) -> Result<(), String> {
    let LaunchRequest { kernel, flags, mut arguments, teams, threads, trips, info_flags, mut stale } = request;
    CPUS.set_info_flag(info_flags);
    let is_first = IMAGES.lock().launched_kernels.insert(kernel);
    // The runtime lists `indirect` functions among the variables.
    stale.retain(|bytes| IMAGES.lock().loaded.iter().all(|image| !image.text.range.contains(&bytes.start)));
    MEMORY.lock().before_launch(is_first, stale);
    let mut launch = ffi::__tgt_launch {
        size: size_of::<ffi::__tgt_launch>() as u32,
        flags,
        arguments: arguments.as_mut_ptr(),
        count: arguments.len() as u32,
        environment_index: -1,
        teams,
        threads,
        trips,
        ..Default::default()
    };
    // SAFETY: the handle came from `load`, and the arguments are the runtime's for that kernel.
    let status = unsafe { CPUS.run_kernel(DEVICE, kernel as _, &mut launch, &mut Default::default()) };
    MEMORY.lock().after_launch(&arguments);
    succeeded(status)
}

/// A thread's next instruction and its location, if it is in an image.
pub fn instruction_of(context: &Context<'_>) -> Option<(CodeLocation, Instruction)> {
    let (address, images) = (context.instruction(), IMAGES.lock());
    let image = images.loaded.iter().find(|image| image.text.range.contains(&address))?;
    let length = instruction::MAX_BYTES.min(image.text.range.end - address);
    // SAFETY: the bytes lie in the executable segment of a loaded image.
    let bytes = unsafe { slice::from_raw_parts(address as *const u8, length) };
    Some((CodeLocation { offset: address - image.text.load_address, ..image.origin }, Instruction::decode(bytes)))
}

/// The device's version of an `indirect` function.
pub fn device_function(host: usize) -> Option<usize> {
    let images = IMAGES.lock();
    images.loaded.iter().flat_map(|image| &image.functions).find(|pair| pair.0 == host).map(|pair| pair.1)
}
