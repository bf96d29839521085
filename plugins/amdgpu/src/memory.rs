//! A GPU's allocations and locked ranges, and how it reaches an address.

use crate::{agent::Agent, hsa::*};
use omptarget_gpu::{Ranges, lies_within};
use omptarget_sdk::{Error, MemoryKind, Result, support::lock::Lock};
use std::{ffi::c_void, ptr, slice};

/// Memory that the GPU reaches.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    /// For locked memory this may differ from the host's address.
    pub(crate) address: usize,
    /// The agent that a copy names for it: this GPU, or its CPU for host memory.
    pub(crate) owner: hsa_agent_t,
}

enum Origin {
    /// With the other GPUs that may access it.
    Device(Vec<hsa_agent_t>),
    Host,
    /// With its address for the GPU. ROCr keeps no record of this where the driver has HMM.
    Locked(usize),
}

pub(crate) struct Memory {
    agent: &'static Agent,
    all_gpus: Vec<hsa_agent_t>,
    /// The GPUs that may access each new block. Others get access when a copy needs it, as each mapping takes time.
    standing_peers: Vec<hsa_agent_t>,
    /// With the start of each.
    ranges: Lock<Ranges<(usize, Origin)>>,
}

/// # Safety
/// The block came from a pool of ROCr's.
unsafe fn allow(agents: &[hsa_agent_t], block: usize) -> Outcome {
    // SAFETY: the count is the list's, and the contract above covers the block.
    unsafe { call!(hsa_amd_agents_allow_access(agents.len() as u32, agents.as_ptr(), ptr::null(), block as _)) }
}

fn allocate(pool: hsa_amd_memory_pool_t, size: usize, agents: &[hsa_agent_t]) -> Outcome<usize> {
    // SAFETY: the block that is opened, or else freed, is the one that the pool has just given.
    unsafe {
        let block: *mut c_void = query!(hsa_amd_memory_pool_allocate(pool, size, 0))?;
        if !agents.is_empty() {
            allow(agents, block as usize).inspect_err(|_| _ = rocr().hsa_amd_memory_pool_free(block))?;
        }
        Ok(block as usize)
    }
}

impl Memory {
    pub(crate) fn new(agent: &'static Agent, all: &[Agent], is_unified: bool) -> Self {
        let peers = all.iter().filter(|peer| is_unified && !ptr::eq(*peer, agent) && peer.can_reach(agent));
        Self {
            agent,
            all_gpus: all.iter().map(|gpu| gpu.handle).collect(),
            standing_peers: peers.map(|peer| peer.handle).collect(),
            ranges: Lock::default(),
        }
    }

    /// Managed memory is pinned host memory, as in LLVM: it needs no xnack, and does not migrate.
    pub(crate) fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        // ROCr refuses empty blocks.
        let size = size.max(1);
        let (pool, agents, origin) = match kind {
            MemoryKind::Device => {
                (self.agent.device_pool, &self.standing_peers, Origin::Device(self.standing_peers.clone()))
            }
            MemoryKind::Host | MemoryKind::Shared => (self.agent.host_pool, &self.all_gpus, Origin::Host),
        };
        let block = allocate(pool, size, agents).map_err(|failure| self.explain(failure, size, kind))?;
        self.ranges.lock().insert(block, size, (block, origin));
        Ok(block)
    }

    /// Host memory for the arguments of this GPU's kernels. It goes back through `free`.
    pub(crate) fn allocate_arguments(&self, size: usize) -> Outcome<usize> {
        allocate(self.agent.argument_pool, size, &[self.agent.handle])
    }

    fn explain(&self, failure: Failure, size: usize, kind: MemoryKind) -> Error {
        let total = self.agent.memory_bytes;
        if kind != MemoryKind::Device || (failure.status != HSA_STATUS_ERROR_OUT_OF_RESOURCES && size <= total) {
            return failure.into();
        }
        Error::new(match self.agent.long_number(HSA_AMD_AGENT_INFO_MEMORY_AVAIL) {
            Some(free) => format!("out of memory: {} of the GPU's {} MiB are free", free >> 20, total >> 20),
            None => format!("out of memory: the GPU has {} MiB in all", total >> 20),
        })
    }

    /// # Safety
    /// The block came from one of the two functions above, and no pending work uses it.
    pub(crate) unsafe fn free(&self, block: usize) -> Result<()> {
        self.ranges.lock().remove(block);
        // SAFETY: by the contract above the block is ROCr's, and unused.
        Ok(unsafe { call!(hsa_amd_memory_pool_free(block as *mut c_void)) }?)
    }

    /// Lets another GPU access the block that holds a range. That cannot be done for an image's globals.
    pub(crate) fn share(&self, address: usize, size: usize, peer: &Agent) -> Result<()> {
        let mut ranges = self.ranges.lock();
        let unknown = || Error::new("only allocated memory can be copied straight to another GPU");
        let &(start, _) = ranges.holding(address, size).ok_or_else(unknown)?;
        if let Some((_, (_, Origin::Device(peers)))) = ranges.starting_at(start)
            && !peers.iter().any(|allowed| allowed.handle == peer.handle.handle)
        {
            // Each call replaces the list.
            let more = [peers.as_slice(), &[peer.handle]].concat();
            // SAFETY: the block is in the table, whose lock keeps it from being freed.
            unsafe { allow(&more, start) }?;
            *peers = more;
        }
        Ok(())
    }

    /// Pins host memory for every GPU, and gives its address there.
    ///
    /// # Safety
    /// The range stays mapped until `unlock`.
    pub(crate) unsafe fn lock(&self, host: usize, size: usize) -> Result<usize> {
        // ROCr refuses to lock what it has allocated.
        if let Some(place) = self.place(host, size).filter(|place| place.address == host) {
            return Ok(place.address);
        }
        let pool = self.agent.host_pool;
        // SAFETY: the contract above keeps the range mapped. An empty list stands for all GPUs.
        let address: *mut c_void =
            unsafe { query!(hsa_amd_memory_lock_to_pool(host as *mut c_void, size, ptr::null_mut(), 0, pool, 0)) }?;
        self.ranges.lock().insert(host, size, (host, Origin::Locked(address as usize)));
        Ok(address as usize)
    }

    /// # Safety
    /// No pending work uses the range.
    pub(crate) unsafe fn unlock(&self, host: usize) -> Result<()> {
        let mut ranges = self.ranges.lock();
        let Some((_, (_, Origin::Locked(_)))) = ranges.starting_at(host) else { return Ok(()) };
        ranges.remove(host);
        drop(ranges);
        // SAFETY: `lock` locked this address, and by the contract above nothing uses it.
        Ok(unsafe { call!(hsa_amd_memory_unlock(host as *mut c_void)) }?)
    }

    /// `None` for pageable memory, and for another GPU's that this one may not access.
    #[inline]
    pub(crate) fn place(&self, address: usize, size: usize) -> Option<Place> {
        let known = self.ranges.lock().holding(address, size).map(|(start, origin)| match origin {
            Origin::Device(_) => Place { address, owner: self.agent.handle },
            Origin::Host => Place { address, owner: self.agent.cpu },
            Origin::Locked(for_gpu) => Place { address: for_gpu + (address - start), owner: self.agent.cpu },
        });
        known.or_else(|| self.ask_rocr(address, size))
    }

    /// For an image's globals, and for what HIP or another device has allocated or locked.
    fn ask_rocr(&self, address: usize, size: usize) -> Option<Place> {
        unsafe extern "C" fn allocate_list(size: usize) -> *mut c_void {
            // SAFETY: it has no precondition.
            unsafe { libc::malloc(size) }
        }
        let mut info =
            hsa_amd_pointer_info_t { size: size_of::<hsa_amd_pointer_info_t>() as u32, ..Default::default() };
        let (mut count, mut agents) = (0, ptr::null_mut());
        // SAFETY: ROCr only looks the address up. It leaves the list null, or takes it from `malloc` and gives its length.
        let has_access = unsafe {
            call!(hsa_amd_pointer_info(address as _, &mut info, Some(allocate_list), &mut count, &mut agents)).ok()?;
            let is_listed = !agents.is_null()
                && slice::from_raw_parts(agents, count as usize)
                    .iter()
                    .any(|gpu| gpu.handle == self.agent.handle.handle);
            libc::free(agents.cast());
            is_listed
        };
        if !has_access || info.type_ == HSA_EXT_POINTER_TYPE_UNKNOWN {
            return None;
        }
        let mut bases = [info.agentBaseAddress as usize, info.hostBaseAddress as usize].into_iter();
        let base = bases.find(|&base| base != 0 && lies_within(address, size, base..base + info.sizeInBytes))?;
        // Memory of a GPU that this process does not see has no owner.
        let is_on_gpu =
            info.agentOwner.handle == 0 || self.all_gpus.iter().any(|gpu| gpu.handle == info.agentOwner.handle);
        // A copy that named the other GPU could go to its engine, which need not reach the copy's second side.
        let owner = if is_on_gpu { self.agent.handle } else { self.agent.cpu };
        Some(Place { address: info.agentBaseAddress as usize + (address - base), owner })
    }
}
