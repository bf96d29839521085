//! Waiting: a thread spins for as long as waking it would take, then yields, then sleeps in the kernel.

use super::pool;
use omptarget_sdk::support::setting;
use once_cell::race::OnceBox;
use std::{
    cell::Cell,
    hint,
    ops::Range,
    ptr,
    sync::atomic::{
        AtomicU32,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

/// A waiter offers its processor to other threads after this long.
const YIELD_AFTER: Duration = Duration::from_micros(10);
/// A yield of this length ran another thread, but for less than a whole time slice.
const BRIEF_SWITCH: Range<Duration> = Duration::from_nanos(1500)..Duration::from_micros(200);
const EVERY_CHANNEL: u32 = u32::MAX;

/// How long a waiter stays awake.
fn spin_time() -> Duration {
    static SPIN_TIME: OnceBox<Duration> = OnceBox::new();
    *SPIN_TIME.get_or_init(|| {
        let parse = |text: &str| match text {
            "active" => Some(Duration::from_millis(200)),
            "passive" => Some(Duration::ZERO),
            _ => None,
        };
        let asked = setting::read(setting::for_device("OMP_WAIT_POLICY", None), || "active or passive".into(), parse);
        // Long enough to span the host's work between the kernels of a time step.
        setting::or_warn(asked).unwrap_or(Duration::from_millis(1)).into()
    })
}

/// Gives false when it is time to sleep. With `must_yield`, the thread yields from the start, as others need its
/// processor.
pub fn spin_until(must_yield: bool, ready: impl Fn() -> bool) -> bool {
    thread_local! {
        /// Whether the last wait ended while another thread briefly had this processor. On a busy machine the system
        /// may put the threads of one team on one processor, and then spinning only delays the awaited one.
        static SHARES_PROCESSOR: Cell<bool> = const { Cell::new(false) };
    }
    let pause_until_ready = || {
        (0..32).any(|_| {
            hint::spin_loop();
            ready()
        })
    };
    let must_yield = SHARES_PROCESSOR.take() || must_yield;
    if !must_yield && pause_until_ready() {
        return true;
    }
    let (began, spin_time) = (Instant::now(), spin_time());
    while let waited = began.elapsed()
        && waited < spin_time
    {
        if must_yield || waited >= YIELD_AFTER {
            thread::yield_now();
            if ready() {
                SHARES_PROCESSOR.set(BRIEF_SWITCH.contains(&(began.elapsed() - waited)));
                return true;
            }
        }
        if !must_yield && pause_until_ready() {
            return true;
        }
    }
    false
}

fn futex(word: *const AtomicU32, operation: i32, value: u32, channels: u32) {
    let none = ptr::null::<u8>();
    // SAFETY: the kernel checks the address itself, and neither operation writes memory.
    unsafe { libc::syscall(libc::SYS_futex, word, operation | libc::FUTEX_PRIVATE_FLAG, value, none, none, channels) };
}

/// Sleeps if the word has this value. It may return early.
pub fn sleep(word: &AtomicU32, value: u32) {
    futex(word, libc::FUTEX_WAIT_BITSET, value, EVERY_CHANNEL);
}

/// Wakes one sleeper. The word need not exist any more.
pub fn wake(word: *const AtomicU32) {
    futex(word, libc::FUTEX_WAKE_BITSET, 1, EVERY_CHANNEL);
}

/// An event count. A thread that makes a condition true does so with a sequentially consistent write, and then calls
/// `notify`. The channel, such as the number of a turn, avoids waking most of the other sleepers.
#[derive(Default)]
pub struct Event {
    epoch: AtomicU32,
    sleepers: AtomicU32,
}

fn channel_bit(channel: u64) -> u32 {
    1 << (channel % u64::from(u32::BITS))
}

impl Event {
    #[inline(never)]
    pub fn wait(&self, channel: u64, ready: impl Fn() -> bool) {
        if spin_until(pool::is_oversubscribed(), &ready) {
            return;
        }
        self.sleepers.fetch_add(1, SeqCst);
        while let epoch = self.epoch.load(SeqCst)
            && !ready()
        {
            futex(&self.epoch, libc::FUTEX_WAIT_BITSET, epoch, channel_bit(channel));
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub fn notify(&self, channel: u64) {
        if self.sleepers.load(SeqCst) != 0 {
            self.epoch.fetch_add(1, SeqCst);
            futex(&self.epoch, libc::FUTEX_WAKE_BITSET, i32::MAX as u32, channel_bit(channel));
        }
    }
}

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Locks a mutex that is one word in the image, initially 0.
#[inline]
pub fn lock(word: &AtomicU32) {
    let try_lock = || word.load(Relaxed) == FREE && word.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok();
    if !try_lock() && !spin_until(pool::is_oversubscribed(), try_lock) {
        while word.swap(CONTENDED, Acquire) != FREE {
            sleep(word, CONTENDED);
        }
    }
}

#[inline]
pub fn unlock(word: &AtomicU32) {
    if word.swap(FREE, Release) == CONTENDED {
        wake(word);
    }
}
