//! A device whose memory and kernels are in another process.

use crate::{
    arena::{self, hide_from_host},
    process::{self, Payload, Process},
    protocol::{LaunchRequest, Request, Symbol, flush_output},
    violations,
};
use omptarget_sdk::{Direction, Entry, Error, Identity, Image, Launch, MemoryKind, Result, support::lock::Lock};
use std::{
    collections::{BTreeMap, HashMap},
    ffi::CString,
    fs::File,
    io,
    os::fd::{AsRawFd, FromRawFd},
    ptr,
};

/// A copy within the device passes through the program in pieces of this size.
const RELAY_BYTES: usize = 1 << 20;

pub struct Isolated {
    process: &'static Process,
    /// The sizes of the blocks that the program can reach too, by address.
    shared: Lock<BTreeMap<usize, usize>>,
}

pub struct Module {
    process: &'static Process,
    id: usize,
    /// A variable's address or a kernel's handle; 0 if the image lacks it.
    symbols: HashMap<CString, usize>,
}

impl Module {
    pub fn symbol(&self, entry: &Entry<'_>) -> Option<usize> {
        self.symbols.get(entry.name).copied().filter(|&value| value != 0)
    }

    pub fn kernel(&self, entry: &Entry<'_>) -> Option<Kernel> {
        self.symbol(entry).map(|handle| Kernel { process: self.process, handle })
    }

    pub fn unload(self) -> Result<()> {
        flush_output();
        self.process.call(&Request::Unload { module: self.id }).map(drop)
    }
}

pub struct Kernel {
    process: &'static Process,
    handle: usize,
}

impl Kernel {
    pub fn launch(&self, launch: Launch<'_>) -> Result<()> {
        let Launch { flags, arguments, teams, threads, trips, .. } = launch;
        let request = LaunchRequest {
            kernel: self.handle,
            flags,
            arguments: arguments.into(),
            teams,
            threads,
            trips,
            info_flags: omptarget_sdk::info_flags(),
            stale: violations::take_stale(),
        };
        flush_output();
        self.process.call(&Request::Launch(request)).map(drop)
    }
}

impl Isolated {
    pub fn open(index: usize, identity: Identity) -> Result<Self> {
        Ok(Self { process: Process::start(identity, arena::reserve(index)?)?, shared: Lock::default() })
    }

    pub fn load(&self, image: &Image<'_>) -> Result<Module> {
        let symbol =
            |Entry { name, host_address, size, flags }| Symbol { name: name.into(), host_address, size, flags };
        let start = image.bytes.as_ptr() as usize;
        let bytes = start..start + image.bytes.len();
        let (symbols, libraries) = (image.entries().map(symbol).collect(), process::runtime_libraries());
        let request = Request::Load { image: bytes.clone(), symbols, libraries };
        // SAFETY: `Payload::Send` writes no memory.
        let values = unsafe { self.process.call_with(&request, Payload::Send(bytes))? };
        let names = image.entries().map(|entry| entry.name.into());
        Ok(Module { process: self.process, id: values[0], symbols: names.zip(values[1..].iter().copied()).collect() })
    }

    pub fn allocate(&self, size: usize, host: usize, kind: MemoryKind) -> Result<usize> {
        match kind {
            MemoryKind::Device => Ok(self.process.call(&Request::Allocate { size, host })?[0]),
            MemoryKind::Host | MemoryKind::Shared => self.share(size.max(1)),
        }
    }

    /// Memory at one address in both processes.
    fn share(&self, size: usize) -> Result<usize> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"omptarget-shared".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(Error::new(io::Error::last_os_error()));
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(size as u64).map_err(Error::new)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the system picks an unused range.
        let block = unsafe { libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if block == libc::MAP_FAILED {
            return Err(Error::new(io::Error::last_os_error()));
        }
        let (address, path) = (block as usize, format!("/proc/{}/fd/{descriptor}", std::process::id()));
        if let Err(error) = self.process.call(&Request::Share { path, address, size }) {
            // SAFETY: nobody has been given the block.
            unsafe { libc::munmap(block, size) };
            return Err(error);
        }
        self.shared.lock().insert(address, size);
        Ok(address)
    }

    /// # Safety
    /// Nothing uses the block any more.
    pub unsafe fn free(&self, block: usize) -> Result<()> {
        hide_from_host();
        // The memory of a process that has ended is free.
        if let Err(error) = self.process.call(&Request::Free { block })
            && !self.process.has_ended()
        {
            return Err(error);
        }
        if let Some(size) = self.shared.lock().remove(&block) {
            // SAFETY: `share` mapped it, and nothing uses it by this function's contract.
            unsafe { libc::munmap(block as _, size) };
        }
        Ok(())
    }

    /// # Safety
    /// A host range that is copied to may be overwritten.
    pub unsafe fn copy(&self, direction: Direction, to: usize, from: usize, size: usize) -> Result<()> {
        let (request, payload) = match direction {
            Direction::ToDevice => {
                hide_from_host();
                (Request::Write { to, size }, Payload::Send(from..from + size))
            }
            Direction::ToHost => (Request::Read { from, size }, Payload::Receive(to..to + size)),
            Direction::WithinDevice => return self.copy_within(to, from, size),
        };
        // SAFETY: only a copy to the host receives bytes, into the range that this function's contract lets it
        // overwrite.
        unsafe { self.process.call_with(&request, payload) }.map(drop)
    }

    fn copy_within(&self, to: usize, from: usize, size: usize) -> Result<()> {
        let mut relay = vec![0_u8; size.min(RELAY_BYTES)];
        let mut offsets: Vec<usize> = (0..size).step_by(RELAY_BYTES).collect();
        // The ranges may overlap.
        if to > from {
            offsets.reverse();
        }
        offsets.into_iter().try_for_each(|offset| {
            let (host, part) = (relay.as_mut_ptr() as usize, RELAY_BYTES.min(size - offset));
            // SAFETY: the only host range that is written is the first `part` bytes of `relay`.
            unsafe {
                self.copy(Direction::ToHost, host, from + offset, part)?;
                self.copy(Direction::ToDevice, to + offset, host, part)
            }
        })
    }

    pub fn is_accessible(&self, address: usize, size: usize) -> bool {
        let shared = self.shared.lock();
        shared.range(..=address).next_back().is_some_and(|(start, bytes)| address.saturating_add(size) <= start + bytes)
    }
}
