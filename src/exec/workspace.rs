//! What a thread needs for a construct. It is kept from one construct to the next, so none allocates.

use super::transfer::Transfers;
use crate::{
    abi::decode::RawClauses,
    base::error::Result,
    device::{Device, Kernel, memory::LANES, registry},
    events::Caller,
    map::{Clauses, Plan, quick::Notes},
};
use omptarget_support::lock::{Guard, Lock};
use once_cell::sync::Lazy;
use std::{
    cell::Cell,
    ffi::c_void,
    ptr::{self, NonNull},
    sync::atomic::{AtomicUsize, Ordering},
};

const CACHED_KERNELS: usize = 512;
/// A workspace that has grown past this many items is not kept so large.
const MOST_KEPT_ITEMS: usize = 1 << 16;

#[derive(Debug, Clone, Copy, Default)]
pub struct CachedKernel {
    region: usize,
    epoch: u64,
    /// How many launches are not to try the quick protocol.
    pub pause: u8,
    pub kernel: Kernel,
}

pub struct KernelCache(Box<[CachedKernel; CACHED_KERNELS]>);

impl KernelCache {
    #[inline(always)]
    pub fn find(&mut self, device: &Device, region: usize) -> Result<&mut CachedKernel> {
        // A binary's keys are neighbouring bytes.
        let cached = &mut self.0[region.wrapping_add(device.number as usize * 17) % CACHED_KERNELS];
        if (cached.region, cached.epoch, cached.kernel.device) != (region, registry::epoch(), device.number) {
            cached.look_up(device, region)?;
        }
        Ok(cached)
    }
}

impl CachedKernel {
    #[cold]
    fn look_up(&mut self, device: &Device, region: usize) -> Result<()> {
        let (epoch, kernel) = (registry::epoch(), device.kernel(region)?);
        *self = Self { region, epoch, pause: kernel.has_replicas.into(), kernel };
        Ok(())
    }
}

/// Something that only the fault handler reads.
pub struct Clue<T>(*const T);

impl<T> Clue<T> {
    /// Volatile, because the compiler sees no reader.
    #[inline(always)]
    pub fn set(&mut self, value: *const T) {
        // SAFETY: the place is borrowed.
        unsafe { ptr::write_volatile(&raw mut self.0, value) }
    }

    #[inline(always)]
    pub fn during<R>(&mut self, value: &T, work: impl FnOnce() -> R) -> R {
        self.set(value);
        let result = work();
        self.set(ptr::null());
        result
    }

    /// # Safety
    /// The work that set it has been interrupted for good.
    pub unsafe fn get(&self) -> Option<&T> {
        // SAFETY: it is set only while its target lives.
        unsafe { self.0.as_ref() }
    }
}

/// The kernel that a thread is running.
pub type Running = Clue<Kernel>;

pub struct Workspace {
    pub caller: Caller,
    pub running: Running,
    /// The clauses of a quick construct, which does not fill `clauses`.
    pub undecoded: Clue<RawClauses>,
    pub lane: usize,
    pub clauses: Clauses,
    pub plan: Plan,
    pub arguments: Vec<u64>,
    pub notes: Notes,
    pub transfers: Transfers,
    pub kernels: KernelCache,
    is_in_use: bool,
}

/// A workspace that no thread has. None is ever freed.
pub struct Spare(NonNull<Workspace>);

// SAFETY: a workspace is plain data, and this is its only user.
unsafe impl Send for Spare {}

/// Those of threads that have ended, and of nested constructs that have finished.
static SPARE: Lock<Vec<Spare>> = Lock::new(Vec::new());

thread_local! {
    /// Unlike a Rust destructor, the key's leaves this usable for whatever offloads later in the thread's exit.
    static OWN: Cell<*mut Workspace> = const { Cell::new(ptr::null_mut()) };
}

static THREAD_END: Lazy<libc::pthread_key_t> = Lazy::new(|| {
    unsafe extern "C" fn give_up(_: *mut c_void) {
        // SAFETY: only this thread uses its own workspace.
        let idle = NonNull::new(OWN.take()).filter(|workspace| unsafe { !workspace.as_ref().is_in_use });
        SPARE.lock().extend(idle.map(Spare));
    }
    let mut key = libc::pthread_key_t::MAX;
    // SAFETY: `key` is a place for the result. If there is none left, workspaces are merely not reused.
    unsafe { libc::pthread_key_create(&mut key, Some(give_up)) };
    key
});

impl Workspace {
    /// Lends the thread's workspace to `work`, or a spare one if that is in use further up the stack.
    #[inline(always)]
    pub fn with<T>(caller: Caller, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = Self::own_if_idle();
        // SAFETY: no borrow of the thread's own is live, and a spare one has no other user.
        let workspace = unsafe { own.unwrap_or_else(Self::adopt_or_borrow).as_mut() };
        let result = workspace.lend(caller, work);
        if own.is_none() || workspace.clauses.items.capacity() > MOST_KEPT_ITEMS {
            workspace.tidy();
        }
        result
    }

    /// The same for work that leaves no list large, if the thread has a workspace that is not in use.
    #[inline(always)]
    pub fn with_own<T>(caller: Caller, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        // SAFETY: no borrow of it is live.
        Some(unsafe { Self::own_if_idle()?.as_mut() }.lend(caller, work))
    }

    #[inline(always)]
    fn own_if_idle() -> Option<NonNull<Self>> {
        // SAFETY: only this thread uses its own workspace.
        NonNull::new(OWN.get()).filter(|workspace| unsafe { !(*workspace.as_ptr()).is_in_use })
    }

    #[inline(always)]
    fn lend<T>(&mut self, caller: Caller, work: impl FnOnce(&mut Self) -> T) -> T {
        // Field by field: a whole copy would reload what was just stored, in wider pieces, and stall.
        Caller { site: self.caller.site, routine: self.caller.routine, nowait: self.caller.nowait } = caller;
        self.is_in_use = true;
        let result = work(self);
        self.is_in_use = false;
        result
    }

    #[cold]
    fn adopt_or_borrow() -> NonNull<Self> {
        let spare = SPARE.lock().pop();
        let workspace = spare.map_or_else(|| NonNull::from(Box::leak(Box::new(Self::new()))), |spare| spare.0);
        if OWN.get().is_null() {
            OWN.set(workspace.as_ptr());
            // SAFETY: the value only has to be other than null.
            unsafe { libc::pthread_setspecific(*THREAD_END, workspace.as_ptr().cast()) };
        }
        workspace
    }

    fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self {
            caller: Caller::default(),
            running: Clue(ptr::null()),
            undecoded: Clue(ptr::null()),
            notes: Notes::default(),
            lane: MADE.fetch_add(1, Ordering::Relaxed) % LANES,
            clauses: Clauses::default(),
            plan: Plan::default(),
            arguments: Vec::new(),
            transfers: Transfers::default(),
            kernels: KernelCache(vec![CachedKernel::default(); CACHED_KERNELS].try_into().expect("the lengths agree")),
            is_in_use: false,
        }
    }

    #[cold]
    fn tidy(&mut self) {
        if self.clauses.items.capacity() > MOST_KEPT_ITEMS {
            (self.clauses, self.plan, self.transfers) = Default::default();
        }
        if !ptr::eq(self, OWN.get()) {
            SPARE.lock().push(Spare(self.into()));
        }
    }

    /// What this thread was doing when it faulted, if it was in the runtime.
    ///
    /// # Safety
    /// The interrupted work is never resumed.
    pub unsafe fn interrupted() -> Option<&'static mut Self> {
        // SAFETY: the caller's duty.
        unsafe { OWN.get().as_mut() }.filter(|workspace| workspace.is_in_use)
    }
}

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> Guard<'static, Vec<Spare>> {
    SPARE.lock()
}
