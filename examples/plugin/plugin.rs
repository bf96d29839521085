//! A whole plugin in Rust, with only the required methods. Its one device is the CPU.

use libloading::Library;
use object::{Architecture, Object};
use omptarget_sdk::{
    Device, Direction, Entry, Error, Identity, Image, Launch, MemoryKind, Plugin, Properties, Queue, Result, ffi,
};
use std::{ffi::c_void, io::Write, mem, ptr};

const ALIGNMENT: usize = 256;
const IN_REGISTERS: usize = 6;
const MOST_ARGUMENTS: usize = 256;

/// On x86-64 a large structure goes on the stack, just where a kernel looks for its arguments after the sixth.
#[repr(C)]
struct Stacked([u64; MOST_ARGUMENTS - IN_REGISTERS]);
type Kernel = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, Stacked);

struct Example;

impl Plugin for Example {
    type Device = Cpu;

    fn accepts(image: &Image<'_>) -> bool {
        object::File::parse(image.bytes).is_ok_and(|file| file.architecture() == Architecture::X86_64)
    }

    fn discover() -> Result<Self> {
        Ok(Self)
    }

    fn device_count(&self) -> usize {
        1
    }

    fn properties(&self, _index: usize) -> Result<Properties> {
        Ok(Properties { name: "Example CPU".into(), flags: ffi::TGT_DEVICE_SEES_HOST, ..Properties::default() })
    }

    fn open(&'static self, _index: usize, _identity: Identity) -> Result<Cpu> {
        Ok(Cpu)
    }
}

struct Cpu;

impl Device for Cpu {
    type Module = Library;
    type Kernel = Kernel;
    /// All work is done at once, so no queue is ever made.
    type Queue = ();

    fn load(&self, image: &Image<'_>) -> Result<Library> {
        let mut file = tempfile::NamedTempFile::new().map_err(Error::new)?;
        file.write_all(image.bytes).map_err(Error::new)?;
        // SAFETY: the image is the program's own code.
        unsafe { Library::new(file.path()) }.map_err(Error::new)
    }

    fn variable(&self, module: &Library, entry: &Entry<'_>) -> Result<Option<usize>> {
        // SAFETY: only the symbol's address is taken.
        Ok(unsafe { module.get::<*mut c_void>(entry.name) }.ok().map(|symbol| *symbol as usize))
    }

    fn kernel(&self, module: &Library, entry: &Entry<'_>) -> Result<Option<Kernel>> {
        // SAFETY: the symbol is a kernel, and is dropped before its module.
        Ok(self.variable(module, entry)?.map(|address| unsafe { mem::transmute::<usize, Kernel>(address) }))
    }

    fn unload(&self, module: Library) -> Result<()> {
        module.close().map_err(Error::new)
    }

    fn allocate(&self, size: usize, _host: usize, _kind: MemoryKind) -> Result<usize> {
        // SAFETY: the alignment is a power of two.
        let block = unsafe { libc::memalign(ALIGNMENT, size) };
        if block.is_null() { Err(Error::new("out of memory")) } else { Ok(block as usize) }
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: the block came from `allocate`.
        unsafe { libc::free(block as *mut c_void) };
        Ok(())
    }

    unsafe fn copy(&self, _: Direction, to: usize, from: usize, size: usize, _: &mut Queue<Self>) -> Result<()> {
        // SAFETY: `Device` requires both ranges to be valid, and this device's memory is the host's.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, size) };
        Ok(())
    }

    unsafe fn launch(&self, kernel: &Kernel, launch: Launch<'_>, _: &mut Queue<Self>) -> Result<()> {
        if launch.flags & (ffi::TGT_LAUNCH_ARGUMENT_ARRAY | ffi::TGT_LAUNCH_PACKED) != 0 {
            return Err(Error::new("the example takes only kernels with a parameter for each argument"));
        }
        let mut words = [0; MOST_ARGUMENTS];
        let room = words.get_mut(..launch.arguments.len()).ok_or_else(|| Error::new("too many arguments"))?;
        room.copy_from_slice(launch.arguments);
        let [a, b, c, d, e, f, rest @ ..] = words;
        // SAFETY: the kernel gets its arguments, and does not look at those that follow.
        unsafe { kernel(a, b, c, d, e, f, Stacked(rest)) };
        Ok(())
    }
}

// 62 is EM_X86_64.
omptarget_sdk::export_plugin!(Example, machines: [62], groups: []);
