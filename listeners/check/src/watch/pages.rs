//! The host pages that are watched, and how they are closed to the main thread.
//!
//! With a protection key, one instruction opens or closes them all, for one thread. Without, each range needs a system
//! call that affects every thread, so they are used only while the process has one.

use omptarget_sdk::support::{lock::Lock, objects};
use std::{
    arch::asm,
    fs,
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed},
};

const MAX_RANGES: usize = 1024;
const MAX_RANGES_WITHOUT_KEY: usize = 32;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// The key's bit in the PKRU register that denies access, or 0 without a key.
pub static DENY: AtomicU32 = AtomicU32::new(0);
/// The address of glibc's `__libc_single_threaded`, or 0.
static SINGLE_THREADED: AtomicUsize = AtomicUsize::new(0);

/// In order, and apart. They are not on the heap, whose pages may be closed. Without a key they are read without the
/// lock, which is sound as there is one thread.
static RANGES: [[AtomicUsize; 2]; MAX_RANGES] = [const { [const { AtomicUsize::new(0) }; 2] }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Its holder neither allocates nor touches a closed page, so a signal handler may wait for it.
static CHANGING: Lock<()> = Lock::new(());
/// Without a key: whether any range may be closed.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Call it before the program starts threads. Only those that start afterwards inherit access to the key.
pub fn start() {
    SINGLE_THREADED.store(objects::symbol(c"__libc_single_threaded").unwrap_or(0), Relaxed);
    if fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
        // SAFETY: it has no precondition.
        && let key @ 1..16 = unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, 0) }
    {
        DENY.store(1 << (2 * key), Relaxed);
    }
}

pub fn has_key() -> bool {
    DENY.load(Relaxed) != 0
}

pub fn can_close() -> bool {
    // SAFETY: the address is 0, or that of a byte of the C library's.
    has_key()
        || unsafe { (SINGLE_THREADED.load(Relaxed) as *const AtomicU8).as_ref() }
            .is_some_and(|it| it.load(Relaxed) != 0)
}

pub fn range_count() -> usize {
    COUNT.load(Relaxed)
}

fn range(index: usize) -> Range<usize> {
    RANGES[index][0].load(Relaxed)..RANGES[index][1].load(Relaxed)
}

fn set_range(index: usize, range: Range<usize>) {
    RANGES[index][0].store(range.start, Relaxed);
    RANGES[index][1].store(range.end, Relaxed);
}

/// The indices of the ranges that have any of the bytes.
fn overlapping(bytes: &Range<usize>) -> Range<usize> {
    let ranges = &RANGES[..range_count()];
    let first = ranges.partition_point(|range| range[1].load(Relaxed) <= bytes.start);
    first..ranges.partition_point(|range| range[0].load(Relaxed) < bytes.end).max(first)
}

/// Puts the ranges that are not empty in place of those with the indices.
fn splice<const N: usize>(old: Range<usize>, new: [Range<usize>; N]) {
    let (count, new) = (range_count(), new.into_iter().filter(|range| !range.is_empty()));
    let end = old.start + new.clone().count();
    let shift = |index: usize| set_range(index - old.end + end, range(index));
    if end > old.end {
        (old.end..count).rev().for_each(shift)
    } else {
        (old.end..count).for_each(shift)
    }
    (old.start..).zip(new).for_each(|(index, range)| set_range(index, range));
    COUNT.store(count - old.end + end, Relaxed);
}

/// Whether this thread is denied the pages.
pub fn set_closed(is_closed: bool) {
    if let deny @ 1.. = DENY.load(Relaxed) {
        // SAFETY: the processor has keys, since one was allocated, and the checker handles the faults on its own.
        unsafe {
            let rights: u32;
            asm!("rdpkru", in("ecx") 0, out("eax") rights, out("edx") _, options(nostack, nomem));
            let rights = if is_closed { rights | deny } else { rights & !deny };
            asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack));
        }
    } else if is_closed || IS_CLOSED.load(Relaxed) {
        // While it opens them, this loop may fault on its own stack. The handler then runs it whole.
        IS_CLOSED.store(true, Relaxed);
        for pages in (0..range_count()).map(range) {
            // SAFETY: `add` was given readable and writable pages, and the checker handles the faults on closed ones.
            unsafe {
                libc::mprotect(pages.start as _, pages.len(), if is_closed { libc::PROT_NONE } else { READ_WRITE })
            };
        }
        IS_CLOSED.store(is_closed, Relaxed);
    }
}

fn set_key(pages: &Range<usize>, is_watched: bool) -> bool {
    let key = if is_watched { DENY.load(Relaxed).trailing_zeros() / 2 } else { 0 };
    // SAFETY: `add` was given readable and writable pages, which stay so for every thread that is not denied the key.
    !has_key() || unsafe { libc::syscall(libc::SYS_pkey_mprotect, pages.start, pages.len(), READ_WRITE, key) } == 0
}

fn has_room() -> bool {
    range_count() < if has_key() { MAX_RANGES } else { MAX_RANGES_WITHOUT_KEY }
}

/// The pages are readable and writable, and not executable. This and `remove` need the watched pages open.
pub fn add(pages: Range<usize>) -> bool {
    let _changing = CHANGING.lock();
    let joined = overlapping(&(pages.start - 1..pages.end + 1));
    let all =
        joined.clone().map(range).fold(pages.clone(), |all, next| all.start.min(next.start)..all.end.max(next.end));
    let is_added = has_room() && set_key(&pages, true);
    if is_added {
        splice(joined, [all]);
    }
    is_added
}

/// With no room to split a range, it removes all of it.
pub fn remove(pages: Range<usize>) {
    let _changing = CHANGING.lock();
    let indices = overlapping(&pages);
    if pages.is_empty() || indices.is_empty() {
        return;
    }
    let span = range(indices.start).start..range(indices.end - 1).end;
    let pages = if has_room() { pages } else { span.clone() };
    for old in indices.clone().map(range) {
        set_key(&(old.start.max(pages.start)..old.end.min(pages.end)), false);
    }
    splice(indices, [span.start..pages.start, pages.end..span.end]);
}

pub fn has_any(bytes: &Range<usize>) -> bool {
    let _changing = CHANGING.lock();
    !overlapping(bytes).is_empty()
}

/// The thread that held the lock is not in the child.
pub fn after_fork() {
    if CHANGING.is_locked() {
        // SAFETY: the child has one thread, which is not the holder.
        unsafe { CHANGING.force_unlock() };
    }
}

/// The process's memory that is private, readable and writable, and no more.
pub fn plain_memory() -> Vec<Range<usize>> {
    let parse = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let end = rest.split_once(' ').filter(|(_, rest)| rest.starts_with("rw-p"))?.0;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let mut ranges: Vec<_> = String::from_utf8_lossy(&maps).lines().filter_map(parse).collect();
    ranges.dedup_by(|next, kept| (next.start == kept.end).then(|| kept.end = next.end).is_some());
    ranges
}
