//! The images and their kernels, which an ordinary CPU device in this process loads and runs.

use crate::{launches, trace::Translator};
use omptarget_cpu::{Cpus, Kernel};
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
    protocol::{Setup, Symbol},
};
use std::{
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
    segments: Segments,
    /// `None` if its code cannot be traced.
    translator: Option<Translator>,
    /// The host's and the device's address of each `indirect` function.
    functions: Vec<(usize, usize)>,
    /// The device's table points into these.
    _symbols: Vec<Symbol>,
}

#[derive(Default)]
struct Segments {
    load_address: usize,
    all: Range<usize>,
    text: Range<usize>,
    /// From the first writable one to the last.
    data: Range<usize>,
}

pub struct Images {
    loaded: Vec<Loaded>,
}

/// Never held while device code runs, so a signal handler may take it.
static IMAGES: Lock<Images> = Lock::new(Images { loaded: Vec::new() });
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
    let segments = newest_image();
    let is_kernel =
        |symbol: &Symbol| symbol.size == 0 && symbol.flags & (ffi::TGT_ENTRY_INDIRECT | ffi::TGT_ENTRY_VTABLE) == 0;
    let mut kernels = symbols.iter().zip(values.clone()).filter(|&(symbol, handle)| is_kernel(symbol) && handle != 0);
    // SAFETY: the handle is a kernel's, and the image is loaded.
    let catches = kernels.next().is_some_and(|(_, handle)| unsafe { kernel(handle) }.imports().catches_exceptions);
    // SAFETY: the segments are the image's, and `unload` drops the translator with it.
    let translator =
        (!catches).then(|| unsafe { Translator::new(segments.text.clone(), segments.all.clone()) }).flatten();
    IMAGES.lock().loaded.push(Loaded { table, origin, segments, translator, functions, _symbols: symbols });
    Ok([table].into_iter().chain(values).collect())
}

fn newest_image() -> Segments {
    let segments = |object: &Object<'_>| {
        let text = object.segments(libc::PF_X).next().filter(|_| omptarget_cpu::is_image_path(object.name))?;
        let data = object.segments(libc::PF_W).reduce(|all, next| all.start..next.end).unwrap_or_default();
        Some(Segments { load_address: object.bias, all: object.span(), text, data })
    };
    objects::filter_map(segments).pop().unwrap_or_default()
}

pub fn unload(table: usize) -> Result<(), String> {
    // SAFETY: the table came from `load`, and the runtime unloads it once.
    let unloaded = succeeded(unsafe { CPUS.unload_binary(DEVICE, table as _) });
    IMAGES.lock().loaded.retain(|image| image.table != table);
    launches::forget_kernels();
    unloaded
}

/// # Safety
/// The handle is a kernel's from `load`, and its image stays loaded for `'a`.
pub unsafe fn kernel<'a>(handle: usize) -> &'a Kernel {
    // SAFETY: the SDK makes a kernel's address its handle, and keeps the kernel until the image is unloaded.
    unsafe { &*(handle as *const Kernel) }
}

/// The variables of a kernel's image.
pub fn data_of(kernel: &Kernel) -> Range<usize> {
    IMAGES.lock().holding(kernel.address()).map_or(0..0, |image| image.segments.data.clone())
}

/// The instrumented copy of an image's code, or `None` if there can be none. Other code stands for itself.
pub fn copy_of(address: usize) -> Option<usize> {
    IMAGES.lock().holding(address).map_or(Some(address), |image| image.translator.as_mut()?.translate(address))
}

/// The location of an instruction that is in an image, or in the copy of one.
pub fn location_of(address: usize) -> Option<CodeLocation> {
    IMAGES.lock().loaded.iter().find_map(|Loaded { origin, segments, translator, .. }| {
        let original =
            if segments.text.contains(&address) { address } else { translator.as_ref()?.original(address)? };
        Some(CodeLocation { offset: original - segments.load_address, ..*origin })
    })
}

impl Images {
    fn holding(&mut self, code: usize) -> Option<&mut Loaded> {
        self.loaded.iter_mut().find(|image| image.segments.text.contains(&code))
    }
}

/// The device's version of an `indirect` function.
pub fn device_function(host: usize) -> Option<usize> {
    let images = IMAGES.lock();
    images.loaded.iter().flat_map(|image| &image.functions).find(|pair| pair.0 == host).map(|pair| pair.1)
}
