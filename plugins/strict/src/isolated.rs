//! A device whose memory and kernels are in another process.

use crate::{
    arena,
    blocks::{Blocks, Disposal},
    channel, is_device_address, pages,
    process::{self, Payload, Process},
    protocol::{LaunchRequest, Posted, Request, Symbol, flush_output},
    violations,
};
use omptarget_sdk::{
    Direction, Entry, Error, Identity, Image, Launch, MemoryKind, Result, Strided,
    support::lock::{Guard, Lock},
};
use std::{
    collections::{BTreeMap, HashMap},
    ffi::CString,
    io,
    os::fd::AsRawFd,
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
            device: self.process.device,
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
            MemoryKind::Device => self.allocate_block(size, host),
            MemoryKind::Host | MemoryKind::Shared => self.share(size.max(1)),
        }
    }

    fn allocate_block(&self, size: usize, host: usize) -> Result<usize> {
        let mut blocks = self.process.blocks.lock();
        if let Some(block) = blocks.reuse(size, host) {
            return self.post(&mut blocks, Posted::Reuse { block, size }).map(|()| block);
        }
        drop(blocks);
        let block = self.process.call(&Request::Allocate { size, host })?[0];
        if is_device_address(block) {
            self.process.blocks.lock().add(block, size);
        }
        Ok(block)
    }

    fn post(&self, blocks: &mut Guard<'_, Blocks>, posted: Posted) -> Result<()> {
        while !self.process.post(blocks, posted, 0..0) {
            self.process.call(&Request::CatchUp)?;
        }
        Ok(())
    }

    /// Memory at one address in both processes.
    fn share(&self, size: usize) -> Result<usize> {
        let file = channel::new_file(size).map_err(Error::new)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the system picks an unused range.
        let block = unsafe { libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if block == libc::MAP_FAILED {
            return Err(Error::new(io::Error::last_os_error()));
        }
        let (address, path) = (block as usize, channel::path_of(&file));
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
        let mut blocks = self.process.blocks.lock();
        let freed = match blocks.remove(block) {
            Disposal::Retire => self.post(&mut blocks, Posted::Retire { block }),
            Disposal::Free(exposed) => {
                drop(blocks);
                // SAFETY: the pages are the block's, which nothing uses by this function's contract.
                exposed.map(|pages| unsafe { pages::map_over(&pages, libc::PROT_NONE, libc::MAP_NORESERVE) });
                self.process.call(&Request::Free { block }).map(drop)
            }
        };
        // The memory of a process that has ended is free.
        if let Err(error) = freed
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
                let mut blocks = self.process.blocks.lock();
                if blocks.holds(to, size)
                    && self.process.post(&mut blocks, Posted::Write { to, size }, from..from + size)
                {
                    return Ok(());
                }
                (Request::Write { to, size }, Payload::Send(from..from + size))
            }
            Direction::ToHost => {
                (Request::Read { from, width: size, rows: 1, pitch: 0 }, Payload::Receive(to..to + size))
            }
            Direction::WithinDevice => return self.copy_within(to, from, size),
        };
        // SAFETY: only a copy to the host receives bytes, into the range that this function's contract lets it
        // overwrite.
        unsafe { self.process.call_with(&request, payload) }.map(drop)
    }

    /// # Safety
    /// The host's rows may be overwritten.
    pub unsafe fn download_rows(&self, copy: &Strided) -> Result<()> {
        let request = Request::Read { from: copy.from, width: copy.width, rows: copy.rows, pitch: copy.from_pitch };
        // SAFETY: the rows may be overwritten by this function's contract.
        unsafe { self.process.call_with(&request, Payload::ReceiveRows(*copy)) }.map(drop)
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

/// Gives the program access to the block that an address is in, until the block is freed. Gives false if it is in none.
pub fn expose_to_host(address: usize) -> bool {
    let expose = |process: &Process| {
        let mut blocks = process.blocks.lock();
        let (pages, is_exposed) = blocks.pages_at(address)?;
        if !*is_exposed {
            let file = channel::new_file(pages.len()).ok()?;
            process.call(&Request::Expose { path: channel::path_of(&file), pages: pages.clone() }).ok()?;
            // SAFETY: the program's side of an arena holds nothing.
            *is_exposed = unsafe { pages::map_file_over(&pages, &file) }.is_ok();
        }
        is_exposed.then_some(())
    };
    is_device_address(address) && process::all().into_iter().find_map(expose).is_some()
}

/// Reads a strict device's memory. It allocates nothing if it succeeds, so a signal handler may call it.
pub fn read(device: i32, address: usize, into: &mut [u8]) -> bool {
    let (start, size) = (into.as_mut_ptr() as usize, into.len());
    // SAFETY: the range that is overwritten is the slice.
    let read = |process: &Process| unsafe {
        process.call_with(
            &Request::Read { from: address, width: size, rows: 1, pitch: 0 },
            Payload::Receive(start..start + size),
        )
    };
    process::of_device(device).is_some_and(|process| read(process).is_ok())
}
