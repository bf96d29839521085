//! Run-ahead: a construct returns once its work is queued, if the host cannot see that work's effects.
//!
//! To the protocol, appended work looks finished: all later work on the device is ordered after it. This file has the
//! rules for when a construct must wait all the same. `docs/run-ahead.md` states them for users.

use super::protocol::{Backend, Step};
use crate::{
    base::{Name, Result},
    device::run_ahead::{Addresses, GLOBALS, Launched, Queue, Shared, Submission, Visibility},
    map::{Block, Caching, Direction, Flags, Item, Items, MapType, Memory, Plan, Reference, Storage, Transfer},
};
use omptarget_listener::Wait;
use smallvec::SmallVec;

/// A larger upload would fill the staging buffers, and wait for them.
pub const LARGEST_APPENDED: usize = 2 << 20;

pub trait HasQueue {
    type Queue: Queue + Addresses;
    fn queue(&mut self) -> &mut Self::Queue;
}

type Contents<B> = <<B as HasQueue>::Queue as Queue>::Contents;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reason {
    pub cause: Wait,
    pub variable: Name,
}

/// What is known of a construct's kernel.
#[derive(Debug, Clone, Copy)]
pub struct KernelFacts {
    pub launched: Launched,
    /// Why it must be waited for, whatever its arguments are.
    pub wait: Option<Wait>,
    /// It has one team. Such kernels are the ones that set pointers up, so it may store any address that it gets.
    pub is_serial: bool,
}

pub struct RunAhead<'a, B: HasQueue> {
    pub inner: B,
    submission: Submission<'a, Contents<B>>,
    kernel: Option<KernelFacts>,
    /// The device works on the host's storage.
    shares_memory: bool,
    /// Those that have not been searched for device addresses yet.
    downloads: SmallVec<[Transfer; 4]>,
    has_work: bool,
    is_untracked: bool,
    reason: Option<Reason>,
}

impl<'a, B: HasQueue> RunAhead<'a, B> {
    pub fn new(inner: B, shared: &'a Shared<Contents<B>>, kernel: Option<KernelFacts>, shares_memory: bool) -> Self {
        let (submission, downloads) = (Submission::new(shared), SmallVec::new());
        Self { inner, submission, kernel, shares_memory, downloads, has_work: false, is_untracked: false, reason: None }
    }

    /// `None` if the construct gave the device no work. Else why it had to wait, if it had to.
    pub fn outcome(&self) -> Option<Option<Reason>> {
        self.has_work.then_some(self.reason)
    }

    pub fn launch(&mut self, launch: impl FnOnce(&mut B) -> Result<()>) -> Result<()> {
        self.submission.launched = self.kernel.map(|kernel| kernel.launched);
        let launched = self.submit(launch);
        let is_over = self.submission.is_appending() || self.inner.queue().is_idle();
        if is_over { launched.and(self.submission.end(self.inner.queue())) } else { launched }
    }

    fn submit(&mut self, work: impl FnOnce(&mut B) -> Result<()>) -> Result<()> {
        self.has_work = true;
        let queued = self.submission.prepare(self.inner.queue()).and_then(|()| work(&mut self.inner));
        self.submission.explain(queued)
    }

    /// A kernel can tell the program a device address by storing it in data that is copied back.
    fn expose_downloaded_addresses(&mut self) -> Result<()> {
        let (queue, mut addresses) = (self.inner.queue(), Vec::new());
        self.downloads.drain(..).for_each(|copy| queue.find_addresses(&copy, &mut |_, value| addresses.push(value)));
        if addresses.is_empty() { Ok(()) } else { self.submission.expose(queue, &addresses) }
    }
}

impl<B: HasQueue + Memory> Memory for RunAhead<'_, B> {
    /// Such a copy would overtake the backlog.
    fn direct_bytes(&self) -> usize {
        0
    }

    fn caching(&self) -> Caching {
        self.inner.caching()
    }

    fn may_keep_storage(&mut self, references: &mut [Reference]) -> bool {
        self.inner.may_keep_storage(references)
    }

    fn try_allocate(&mut self, item: &Item) -> Option<(usize, Block)> {
        self.inner.try_allocate(item)
    }

    fn copy(&mut self, _: Direction, _: usize, _: usize, _: usize) {
        unreachable!("`direct_bytes` allows no copy")
    }

    fn write_word(&mut self, _: usize, _: usize) {
        unreachable!("`direct_bytes` allows no copy")
    }
}

impl<I: Items, B: HasQueue + Backend<I>> Backend<I> for RunAhead<'_, B> {
    fn allocate(&mut self, plan: &mut Plan, items: &I) -> Result<()> {
        self.inner.allocate(plan, items)
    }

    fn free(&mut self, storage: &[Storage]) {
        self.inner.free(storage);
    }

    fn transfer(&mut self, direction: Direction, plan: &Plan, items: &I) -> Result<()> {
        if direction == Direction::ToHost && !self.is_untracked {
            self.downloads.extend_from_slice(&plan.downloads);
            self.reason = self.reason.or_else(|| copy_back(plan, items));
        }
        self.submit(|inner| inner.transfer(direction, plan, items)).inspect_err(|_| self.downloads.clear())
    }

    fn wait(&mut self) -> Result<()> {
        self.submission.end(self.inner.queue())?;
        if self.downloads.is_empty() { Ok(()) } else { self.expose_downloaded_addresses() }
    }

    fn is_idle(&self) -> bool {
        self.submission.is_appending() || self.inner.is_idle()
    }

    fn before_pause(&mut self) {
        self.inner.before_pause();
    }

    fn is_observed(&self) -> bool {
        true
    }

    fn observe(&mut self, step: Step, plan: &Plan, items: &I) {
        self.inner.observe(step, plan, items);
        if let Step::Entered | Step::Located = step {
            let (is_timed, queue, mut seen) = (self.inner.is_observed(), &*self.inner.queue(), None);
            let only_counts = is_timed && self.kernel.is_some() && !self.submission.shared.lock().may_append;
            let is_temporary = |reference: &Reference| reference.flags.contains(Flags::STORED);
            self.submission.decide(|visibility| {
                let mut rules = Rules { visibility, queue, plan, items };
                let needed = rules.needed_by_host(self.kernel);
                // Such a construct leaves nothing behind to track, and its wait has a cause already.
                self.is_untracked = only_counts && needed.is_some() && plan.references[1..].iter().all(is_temporary);
                if self.is_untracked {
                    self.reason = needed;
                    return false;
                }
                rules.note_storage_and_pointers();
                seen = match self.kernel {
                    Some(kernel) => rules.seen_by_kernel(kernel),
                    None => rules.seen_by_copies(),
                };
                let shared =
                    self.shares_memory.then_some(Reason { cause: Wait::HostMemory, variable: Name::default() });
                self.reason = shared.or(needed).or(seen).or_else(|| rules.too_large());
                self.reason.is_none() && !is_timed
            });
            if seen.is_some_and(|seen| seen.cause == Wait::OtherDevice) {
                queue.finish_other_devices();
            }
        }
    }
}

fn copy_back(plan: &Plan, items: &impl Items) -> Option<Reason> {
    let first = plan.downloads.first().or(plan.strided_downloads.first().map(|strided| &strided.0))?;
    Some(Reason { cause: Wait::CopyBack, variable: items.name(first.item as usize) })
}

/// Notes the words of an upload that may be addresses. The next launch looks them up.
pub fn note_upload(visibility: &mut Visibility, queue: &impl Addresses, upload: &Transfer) {
    queue.find_addresses(upload, &mut |offset, value| visibility.note_word(upload.device + offset, Some(value)));
}

/// Why a copy to this device address must be waited for.
pub fn wait_for_copy(visibility: &Visibility, queue: &impl Addresses, address: usize) -> Option<Wait> {
    visibility
        .containing(address)
        .map_or_else(|| queue.wait_for_address(address), |node| visibility.wait_for_copy(node))
}

struct Rules<'a, Q, I> {
    visibility: &'a mut Visibility,
    queue: &'a Q,
    plan: &'a Plan,
    items: &'a I,
}

impl<Q: Addresses, I: Items> Rules<'_, Q, I> {
    fn reason(&self, cause: Wait, item: u32) -> Reason {
        Reason { cause, variable: self.items.name(item as usize) }
    }

    fn note_storage_and_pointers(&mut self) {
        let Plan { references, uploads, patches, .. } = self.plan;
        for new in references.iter().filter(|reference| reference.flags.contains(Flags::STORED)) {
            self.visibility.add(new.device()..new.device() + new.size());
        }
        uploads.iter().for_each(|upload| note_upload(self.visibility, self.queue, upload));
        patches.iter().for_each(|patch| self.visibility.note_word(patch.device, None));
        for (holder, pointee) in self.plan.attachments(self.items) {
            let target =
                if pointee.reference == 0 { pointee.base } else { references[pointee.reference as usize].device() };
            self.note_pointer(holder.device(), target);
        }
    }

    /// The word at device address `holder` leads to `target`.
    fn note_pointer(&mut self, holder: usize, target: usize) {
        let pointee = self.visibility.containing(target);
        let holder = match self.visibility.containing(holder) {
            Some(node) => node,
            // Any kernel may be given a block of the program's, unless it is waited for then anyway.
            None if self.queue.wait_for_address(holder).is_none() => GLOBALS,
            None => return pointee.into_iter().for_each(|pointee| self.visibility.expose(pointee)),
        };
        match pointee {
            Some(pointee) => self.visibility.link(holder, pointee),
            None => _ = self.queue.wait_for_address(target).inspect(|&wait| self.visibility.require_wait(holder, wait)),
        }
    }

    /// A copy back that is expected makes the whole construct wait, so that it can overlap with other threads' work.
    fn needed_by_host(&self, kernel: Option<KernelFacts>) -> Option<Reason> {
        let (kinds, references) = (self.items.kinds(), &self.plan.references);
        let find = |cause, is_it: &dyn Fn(Item) -> bool| {
            (0..self.items.count())
                .find(|&index| is_it(self.items.get(index)))
                .map(|index| self.reason(cause, index as u32))
        };
        let is_copied_back = |item: Item| {
            item.kind.contains(MapType::FROM)
                && item.size != 0
                && references[item.reference as usize].flags.intersects(Flags::CREATED | Flags::ALWAYS_FROM)
        };
        match kernel {
            Some(KernelFacts { wait: Some(cause), .. }) => Some(Reason { cause, variable: Name::default() }),
            Some(_) if kinds.contains(MapType::FROM) => find(Wait::CopyBack, &is_copied_back),
            None if kinds.contains(MapType::RETURNED) => {
                find(Wait::DeviceAddress, &|item| item.kind.contains(MapType::RETURNED))
            }
            _ => copy_back(self.plan, self.items),
        }
    }

    fn too_large(&self) -> Option<Reason> {
        let uploads = self.plan.uploads.iter().chain(self.plan.strided_uploads.iter().map(|strided| &strided.0));
        let largest = (self.plan.bytes > LARGEST_APPENDED).then(|| uploads.max_by_key(|upload| upload.size))??;
        Some(self.reason(Wait::LargeUpload, largest.item))
    }

    fn seen_by_copies(&self) -> Option<Reason> {
        let references = self.plan.references[1..].iter().filter(|_| self.plan.has_transfers(Direction::ToDevice));
        let seen = |it: &Reference| Some((wait_for_copy(self.visibility, self.queue, it.device())?, it.item));
        references.filter_map(seen).max().map(|(cause, item)| self.reason(cause, item))
    }

    fn wait_for_kernel(&self, address: usize) -> Option<Wait> {
        let node = self.visibility.containing(address);
        node.map_or_else(|| self.queue.wait_for_address(address), |node| self.visibility.wait_for_kernel(node))
    }

    fn seen_by_kernel(&mut self, kernel: KernelFacts) -> Option<Reason> {
        self.visibility.take_words().into_iter().for_each(|(holder, target)| self.note_pointer(holder, target));
        // Each is a cause and an item. `given` is for the addresses that the kernel gets as values.
        let (mut given, mut mapped) = (None, None);
        for index in 0..self.items.count() {
            let item = self.items.get(index);
            let is_address = || !item.kind.contains(MapType::LITERAL) || self.queue.may_be_address(item.base);
            if item.kind.contains(MapType::ARGUMENT) && item.reference == 0 && item.base != 0 && is_address() {
                given = given.max(self.wait_for_kernel(item.base).map(|cause| (cause, index as u32)));
            }
        }
        for it in &self.plan.references[1..] {
            let cause = if it.is_pooled() {
                self.visibility.wait_for_kernel(it.device())
            } else {
                self.wait_for_kernel(it.device())
            };
            let kept = if it.flags.contains(Flags::PRIVATE) { &mut given } else { &mut mapped };
            *kept = (*kept).max(cause.map(|cause| (cause, it.item)));
        }
        self.note_stored_pointers(kernel.is_serial, given.map(|(cause, _)| cause));
        let globals = self.visibility.wait_for_kernel(GLOBALS).map(|cause| Reason { cause, variable: Name::default() });
        let named = given.max(mapped).map(|(cause, item)| self.reason(cause, item));
        globals.into_iter().chain(named).max_by_key(|reason| reason.cause)
    }

    /// A kernel may store the addresses that it is `given` in the mappings that outlast it. A serial one may also
    /// store those mappings' addresses: in each other, in a variable, or in what it is given.
    fn note_stored_pointers(&mut self, is_serial: bool, given: Option<Wait>) {
        let lasting =
            self.plan.references[1..].iter().filter(|it| !it.flags.intersects(Flags::NEW)).map(Reference::device);
        let globals = (is_serial && self.visibility.has_globals()).then_some(GLOBALS);
        if let Some(cause) = given {
            lasting.clone().chain(globals).for_each(|node| self.visibility.require_wait(node, cause));
        }
        if let Some(first) = lasting.clone().next().filter(|_| is_serial) {
            for other in lasting.skip(1) {
                self.visibility.link(first, other);
                self.visibility.link(other, first);
            }
            globals.inspect(|&globals| self.visibility.link(globals, first));
            if given.is_some() {
                self.visibility.expose(first);
            }
        }
    }
}
