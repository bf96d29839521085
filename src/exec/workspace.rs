//! What a thread needs for a construct. It is kept from one construct to the next, so none allocates.

use crate::{
    base::{Result, epoch},
    device::{Device, Kernel, memory::ARENAS, transfer::Transfers},
    events::Caller,
    map::{Items, Plan},
};
use omptarget_support::lock::{Guard, Lock};
use once_cell::race::OnceBox;
use std::{
    any::Any,
    cell::Cell,
    ffi::c_void,
    mem,
    ptr::{self, NonNull},
    sync::atomic::{AtomicUsize, Ordering},
};

const CACHED_KERNELS: usize = 512;

#[derive(Debug, Clone, Copy, Default)]
struct CachedKernel {
    region: usize,
    epoch: u64,
    kernel: Kernel,
}

pub(super) struct KernelCache(Box<[CachedKernel; CACHED_KERNELS]>);

impl KernelCache {
    #[inline]
    pub fn find(&mut self, device: &Device, region: usize) -> Result<&Kernel> {
        // A binary's keys are neighbouring bytes.
        let cached = &mut self.0[region.wrapping_add(device.number() as usize * 17) % CACHED_KERNELS];
        if (cached.region, cached.epoch, cached.kernel.device) != (region, epoch::current(), device.number()) {
            cached.look_up(device, region)?;
        }
        Ok(&cached.kernel)
    }
}

impl CachedKernel {
    #[cold]
    fn look_up(&mut self, device: &Device, region: usize) -> Result<()> {
        *self = Self { region, epoch: epoch::current(), kernel: device.kernel(region)? };
        Ok(())
    }
}

/// What the thread is doing, for the fault handler. The writes are volatile, because the compiler sees no reader.
#[derive(Default)]
pub(super) struct FaultContext {
    items: Option<NonNull<dyn Items>>,
    kernel: Option<NonNull<Kernel>>,
}

impl FaultContext {
    /// The caller sets `None` before the items go away.
    #[inline]
    pub fn set_items(&mut self, items: Option<&dyn Items>) {
        // SAFETY: the transmute only erases a lifetime, and the place is borrowed.
        unsafe {
            ptr::write_volatile(
                &raw mut self.items,
                mem::transmute::<Option<&dyn Items>, Option<NonNull<dyn Items>>>(items),
            )
        }
    }

    /// The caller sets `None` when the plugin returns.
    #[inline]
    pub fn set_kernel(&mut self, kernel: Option<&Kernel>) {
        // SAFETY: the place is borrowed.
        unsafe { ptr::write_volatile(&raw mut self.kernel, kernel.map(NonNull::from)) }
    }

    /// # Safety
    /// The work that set them has been interrupted for good.
    pub unsafe fn get(&self) -> (Option<&dyn Items>, Option<&Kernel>) {
        // SAFETY: each is set only while its target lives, and nothing changes that any more.
        unsafe { (self.items.map(|items| items.as_ref()), self.kernel.map(|kernel| kernel.as_ref())) }
    }
}

pub struct Workspace {
    pub caller: Caller,
    pub plan: Plan,
    /// The decoder's list, between its constructs.
    pub decoder_state: Option<Box<dyn Any>>,
    pub(super) fault_context: FaultContext,
    pub(super) arena: usize,
    pub(super) transfers: Transfers,
    pub(super) kernels: KernelCache,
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

fn thread_end_key() -> libc::pthread_key_t {
    unsafe extern "C" fn give_up(_: *mut c_void) {
        // SAFETY: only this thread uses its own workspace.
        let idle = NonNull::new(OWN.take()).filter(|workspace| unsafe { !workspace.as_ref().is_in_use });
        SPARE.lock().extend(idle.map(Spare));
    }
    static KEY: OnceBox<libc::pthread_key_t> = OnceBox::new();
    *KEY.get_or_init(|| {
        let mut key = libc::pthread_key_t::MAX;
        // SAFETY: `key` is a place for the result. If there is none left, workspaces are merely not reused.
        unsafe { libc::pthread_key_create(&mut key, Some(give_up)) };
        Box::new(key)
    })
}

impl Workspace {
    /// Gives `work` the thread's workspace, or a spare one if that is in use further up the stack.
    #[inline(always)]
    pub fn with<T>(caller: Caller, work: impl FnOnce(&mut Self) -> T) -> T {
        // SAFETY: only this thread uses its own workspace.
        let own = NonNull::new(OWN.get()).filter(|workspace| unsafe { !(*workspace.as_ptr()).is_in_use });
        // SAFETY: no borrow of the thread's own is live, and a spare one has no other user.
        let workspace = unsafe { own.unwrap_or_else(Self::acquire).as_mut() };
        // Field by field: a whole copy would reload what was just stored, in wider pieces, and stall.
        Caller { site: workspace.caller.site, routine: workspace.caller.routine, nowait: workspace.caller.nowait } =
            caller;
        workspace.is_in_use = true;
        let result = work(workspace);
        workspace.is_in_use = false;
        if own.is_none() {
            workspace.release();
        }
        result
    }

    /// The first that a thread acquires becomes its own.
    #[cold]
    fn acquire() -> NonNull<Self> {
        let spare = SPARE.lock().pop();
        let workspace = spare.map_or_else(|| NonNull::from(Box::leak(Box::new(Self::new()))), |spare| spare.0);
        if OWN.get().is_null() {
            OWN.set(workspace.as_ptr());
            // SAFETY: the value only has to be other than null.
            unsafe { libc::pthread_setspecific(thread_end_key(), workspace.as_ptr().cast()) };
        }
        workspace
    }

    #[cold]
    fn release(&mut self) {
        if !ptr::eq(self, OWN.get()) {
            SPARE.lock().push(Spare(self.into()));
        }
    }

    fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self {
            caller: Caller::default(),
            plan: Plan::default(),
            decoder_state: None,
            fault_context: FaultContext::default(),
            arena: MADE.fetch_add(1, Ordering::Relaxed) % ARENAS,
            transfers: Transfers::default(),
            kernels: KernelCache(vec![CachedKernel::default(); CACHED_KERNELS].try_into().expect("the lengths agree")),
            is_in_use: false,
        }
    }

    /// Frees the lists, after a construct that has made them large.
    #[cold]
    pub fn shrink(&mut self) {
        (self.decoder_state, self.plan, self.transfers) = Default::default();
    }

    /// What this thread was doing when it faulted, if it was in the runtime.
    ///
    /// # Safety
    /// The interrupted work is never resumed.
    pub unsafe fn interrupted() -> Option<&'static Self> {
        // SAFETY: the only other borrow is the interrupted work's.
        unsafe { OWN.get().as_ref() }.filter(|workspace| workspace.is_in_use)
    }
}

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> Guard<'static, Vec<Spare>> {
    SPARE.lock()
}
