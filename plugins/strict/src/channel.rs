//! The memory through which the program and its kernel process talk. Neither side keeps a descriptor for it, as programs
//! close descriptors, and a short exchange needs no system call.

use rustix::{
    fs::{self, FlockOperation, MemfdFlags},
    process::{Resource, getrlimit},
    thread::futex,
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    cell::UnsafeCell,
    fs::File,
    hint, io,
    mem::MaybeUninit,
    os::fd::AsRawFd,
    ptr,
    sync::atomic::{
        AtomicU32,
        Ordering::{Acquire, Relaxed, SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

/// How many of the program's threads can wait for a device at once.
pub const MAX_CHANNELS: usize = 256;
/// A power of two.
const PIPE_BYTES: usize = 128 << 10;
/// Most messages fit, and so need no allocation. A signal handler relies on that.
const SHORT_MESSAGE_BYTES: usize = 512;
/// Longer than waking a sleeping processor takes, or the two sides would keep putting each other to sleep.
const SPIN_TIME: Duration = Duration::from_micros(100);
/// For most waits after spinning has failed, as it does on a busy machine.
const BRIEF_SPIN_TIME: Duration = Duration::from_micros(5);
/// A yield that takes this long has given a whole time slice to another program. Sleeping is then quicker for a while.
const SLOW_YIELD: Duration = Duration::from_micros(500);
const WAITS_WITHOUT_YIELD: u32 = 2000;
/// How often a sleeper looks whether the other side has ended.
const SLEEP_TIME: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// It is valid when all zeros, except for `server`.
#[repr(C)]
pub struct Shared {
    /// A robust mutex that the kernel process holds, so the system marks it when that process ends.
    server: UnsafeCell<libc::pthread_mutex_t>,
    /// Requests that need no reply. They are carried out before any later request of any channel.
    pub posted: Pipe,
    pub channels: [Channel; MAX_CHANNELS],
}

// SAFETY: the mutex is made for threads to share, and each pipe has one writer and one reader at a time.
unsafe impl Sync for Shared {}

/// It has one request in flight at a time.
#[repr(C)]
pub struct Channel {
    pub requests: Pipe,
    pub replies: Pipe,
}

/// A count of bytes that one side raises and the other waits for.
#[repr(C, align(128))]
struct Counter {
    value: AtomicU32,
    has_sleeper: AtomicU32,
    /// Where it was last raised, plus one.
    processor: AtomicU32,
}

/// A position that only one side uses.
#[repr(C, align(128))]
struct Unshared(AtomicU32);

#[repr(C)]
pub struct Pipe {
    written: Counter,
    /// It is raised in large steps, and the writer looks at it only when `known_read` leaves too little room. So a short
    /// message moves few cache lines.
    read: Counter,
    known_read: Unshared,
    reader_position: Unshared,
    ring: UnsafeCell<[u8; PIPE_BYTES]>,
}

// SAFETY: the counters give each byte of the ring to either the writer or the reader.
unsafe impl Sync for Pipe {}

/// A file in memory.
pub fn new_file(bytes: usize) -> io::Result<File> {
    // Past the limit, the system would end the program with a signal.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
        return Err(io::Error::other(format!("it needs a file in memory of {bytes} bytes, which `ulimit -f` forbids")));
    }
    let file = File::from(fs::memfd_create(c"omptarget-strict", MemfdFlags::CLOEXEC)?);
    file.set_len(bytes as u64)?;
    Ok(file)
}

/// The path by which the kernel process can open one of the program's files.
pub fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

pub fn open(path: &str) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

impl Shared {
    /// The file stays locked as long as it is mapped here, which tells the kernel process when the program has ended.
    pub fn create() -> io::Result<(&'static Self, File)> {
        let file = new_file(size_of::<Self>())?;
        fs::flock(&file, FlockOperation::LockExclusive)?;
        let (shared, mut attributes) = (Self::map(&file)?, MaybeUninit::uninit());
        // SAFETY: the attributes are initialised first, and nobody else has the mutex yet.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(shared.server.get(), attributes.as_ptr());
        }
        Ok((shared, file))
    }

    pub fn is_in(file: &File) -> bool {
        file.metadata().is_ok_and(|metadata| metadata.len() == size_of::<Self>() as u64)
    }

    pub fn map(file: &File) -> io::Result<&'static Self> {
        if !Self::is_in(file) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the system picks an unused range.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), size_of::<Self>(), access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        // SAFETY: the mapping has the type's size, and any bytes are valid for it.
        if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(unsafe { &*start.cast() }) }
    }

    /// A child that inherited the mapping would keep the kernel process alive.
    pub fn hide_from_children(&self) {
        // SAFETY: the range is this mapping, and the advice changes no byte.
        unsafe { libc::madvise(ptr::from_ref(self).cast_mut().cast(), size_of::<Self>(), libc::MADV_DONTFORK) };
    }

    /// # Safety
    /// Nothing in this process uses it again.
    pub unsafe fn unmap(&self) {
        // SAFETY: `map` mapped it, and it is unused by this function's contract.
        unsafe { libc::munmap(ptr::from_ref(self).cast_mut().cast(), size_of::<Self>()) };
    }

    /// For a thread of the kernel process that lasts as long as the process.
    pub fn announce_server(&self) {
        // SAFETY: `create` has initialised the mutex.
        unsafe { libc::pthread_mutex_lock(self.server.get()) };
    }

    pub fn has_server(&self) -> bool {
        // SAFETY: `create` has initialised the mutex, and it is unlocked only if this thread has got it.
        unsafe {
            let status = libc::pthread_mutex_trylock(self.server.get());
            if status == 0 || status == libc::EOWNERDEAD {
                libc::pthread_mutex_unlock(self.server.get());
            }
            status == libc::EBUSY
        }
    }
}

fn this_processor() -> u32 {
    // SAFETY: it has no precondition.
    (unsafe { libc::sched_getcpu() } + 1) as u32
}

/// Fetches a short message together with its counter, and not after it.
fn prefetch(message: *const u8) {
    #[cfg(target_arch = "x86_64")]
    for line in [message, message.wrapping_add(64)] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = message;
}

impl Counter {
    fn raise(&self, value: u32) {
        self.processor.store(this_processor(), Relaxed);
        self.value.store(value, SeqCst);
        if self.has_sleeper.load(SeqCst) != 0 {
            let _ = futex::wake(&self.value, futex::Flags::empty(), 1);
        }
    }

    /// Tells whether the value has changed soon. Spinning would only delay a partner on the same processor.
    fn spin(&self, has_changed: impl Fn() -> bool) -> bool {
        static YIELDS_TO_SKIP: AtomicU32 = AtomicU32::new(0);
        static FAILURES: AtomicU32 = AtomicU32::new(0);
        let failures = FAILURES.load(Relaxed);
        let limit = if failures < 2 || failures.is_multiple_of(16) { SPIN_TIME } else { BRIEF_SPIN_TIME };
        let (began, mut waited) = (Instant::now(), Duration::ZERO);
        while waited < limit {
            let is_apart = self.processor.load(Relaxed) != this_processor();
            if !is_apart {
                if YIELDS_TO_SKIP.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
                    return false;
                }
                thread::yield_now();
                if began.elapsed() - waited > SLOW_YIELD {
                    YIELDS_TO_SKIP.store(WAITS_WITHOUT_YIELD, Relaxed);
                }
            }
            for _ in 0..if is_apart { 64 } else { 1 } {
                if has_changed() {
                    FAILURES.store(0, Relaxed);
                    return true;
                }
                hint::spin_loop();
            }
            waited = began.elapsed();
        }
        FAILURES.store(failures.wrapping_add(1), Relaxed);
        false
    }

    /// Waits until the value is no longer `old`. The bytes at `next` are needed afterwards.
    fn wait(&self, old: u32, next: *const u8, is_alive: &impl Fn() -> bool) -> io::Result<()> {
        let has_changed = || {
            prefetch(next);
            self.value.load(Acquire) != old
        };
        if self.spin(has_changed) {
            return Ok(());
        }
        self.has_sleeper.store(1, SeqCst);
        while self.value.load(SeqCst) == old {
            let slept = futex::wait(&self.value, futex::Flags::empty(), old, Some(&SLEEP_TIME));
            if slept.is_err() && !has_changed() && !is_alive() && !has_changed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
        }
        self.has_sleeper.store(0, Relaxed);
        Ok(())
    }
}

impl Pipe {
    /// The contiguous part of `count` bytes at a position.
    fn piece(&self, position: u32, count: usize) -> *mut [u8] {
        let start = position as usize % PIPE_BYTES;
        ptr::slice_from_raw_parts_mut(self.ring.get().cast::<u8>().wrapping_add(start), count.min(PIPE_BYTES - start))
    }

    /// For the reader.
    pub fn is_empty(&self) -> bool {
        self.written.value.load(Acquire) == self.reader_position.0.load(Relaxed)
    }

    /// `is_alive` tells whether the other side is still there.
    ///
    /// # Safety
    /// The pipe has no other writer meanwhile.
    pub unsafe fn writer<F: Fn() -> bool>(&self, is_alive: F) -> Writer<'_, F> {
        Writer { pipe: self, position: self.written.value.load(Relaxed), is_alive }
    }

    /// # Safety
    /// The pipe has no other reader meanwhile.
    pub unsafe fn reader<F: Fn() -> bool>(&self, is_alive: F) -> Reader<'_, F> {
        Reader { pipe: self, position: self.reader_position.0.load(Relaxed), is_alive }
    }
}

/// What it writes becomes visible at `flush`, or when the pipe is full.
pub struct Writer<'a, F> {
    pipe: &'a Pipe,
    position: u32,
    is_alive: F,
}

impl<F: Fn() -> bool> Writer<'_, F> {
    /// How much can be written without waiting. It may understate that, but not below `wanted`.
    pub fn room(&self, wanted: usize) -> usize {
        let room = || PIPE_BYTES - self.position.wrapping_sub(self.pipe.known_read.0.load(Relaxed)) as usize;
        if room() < wanted {
            self.pipe.known_read.0.store(self.pipe.read.value.load(Acquire), Relaxed);
        }
        room()
    }

    /// `fill` gets each piece with its offset.
    pub fn stream(&mut self, size: usize, mut fill: impl FnMut(usize, &mut [u8])) -> io::Result<()> {
        let mut done = 0;
        while done < size {
            let room = self.room(size - done);
            if room == 0 {
                self.flush();
                self.pipe.read.wait(self.pipe.known_read.0.load(Relaxed), ptr::null(), &self.is_alive)?;
                continue;
            }
            // Halves let both sides copy at once.
            // SAFETY: the reader has finished with these bytes, and this is the only writer.
            let piece = unsafe { &mut *self.pipe.piece(self.position, room.min(size - done).min(PIPE_BYTES / 2)) };
            fill(done, piece);
            (done, self.position) = (done + piece.len(), self.position.wrapping_add(piece.len() as u32));
            if size > PIPE_BYTES {
                self.flush();
            }
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream(bytes.len(), |offset, piece| piece.copy_from_slice(&bytes[offset..][..piece.len()]))
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let (mut short, long) = ([0; SHORT_MESSAGE_BYTES], &mut Vec::new());
        let bytes = match postcard::to_slice(message, &mut short) {
            Ok(bytes) => bytes,
            Err(_) => {
                *long = postcard::to_allocvec(message).map_err(io::Error::other)?;
                long
            }
        };
        self.write(&bytes.len().to_ne_bytes())?;
        self.write(bytes)
    }

    pub fn flush(&mut self) {
        self.pipe.written.raise(self.position);
    }
}

pub struct Reader<'a, F> {
    pipe: &'a Pipe,
    position: u32,
    is_alive: F,
}

impl<F: Fn() -> bool> Reader<'_, F> {
    /// `take` gets each piece with its offset.
    pub fn stream(&mut self, size: usize, mut take: impl FnMut(usize, &[u8])) -> io::Result<()> {
        let mut done = 0;
        while done < size {
            let available = self.pipe.written.value.load(Acquire).wrapping_sub(self.position) as usize;
            if available == 0 {
                self.pipe.written.wait(self.position, self.pipe.piece(self.position, 0).cast(), &self.is_alive)?;
                continue;
            }
            // SAFETY: the writer has finished with these bytes, and leaves them alone until the counter is raised.
            let piece = unsafe { &*self.pipe.piece(self.position, available.min(size - done).min(PIPE_BYTES / 2)) };
            take(done, piece);
            (done, self.position) = (done + piece.len(), self.position.wrapping_add(piece.len() as u32));
            self.pipe.reader_position.0.store(self.position, Relaxed);
            if self.position.wrapping_sub(self.pipe.read.value.load(Relaxed)) as usize >= PIPE_BYTES / 4 {
                self.pipe.read.raise(self.position);
            }
        }
        Ok(())
    }

    pub fn read(&mut self, into: &mut [u8]) -> io::Result<()> {
        self.stream(into.len(), |offset, piece| into[offset..][..piece.len()].copy_from_slice(piece))
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let (mut length, mut short, mut long) = ([0; size_of::<usize>()], [0; SHORT_MESSAGE_BYTES], Vec::new());
        self.read(&mut length)?;
        let length = usize::from_ne_bytes(length);
        let bytes = short.get_mut(..length).unwrap_or_else(|| {
            long.resize(length, 0);
            &mut long
        });
        self.read(bytes)?;
        postcard::from_bytes(bytes).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_any_length_arrive_whole_and_in_order() {
        let (shared, _file) = Shared::create().unwrap();
        let messages = || [0, 1, 600, PIPE_BYTES - 3, 3 * PIPE_BYTES].map(|length| vec![length as u8; length]);
        // SAFETY: the test has one writer and one reader.
        let (mut writer, mut reader) = unsafe { (shared.posted.writer(|| true), shared.posted.reader(|| true)) };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                messages().iter().for_each(|message| writer.send(message).unwrap());
                writer.flush();
            });
            messages().iter().for_each(|message| assert_eq!(&reader.receive::<Vec<u8>>().unwrap(), message));
        });
    }

    #[test]
    fn a_wait_ends_when_the_server_has_ended() {
        let (shared, _file) = Shared::create().unwrap();
        std::thread::spawn(|| shared.announce_server()).join().unwrap();
        // SAFETY: it is the only reader.
        let received = unsafe { shared.posted.reader(|| shared.has_server()) }.receive::<u8>();
        assert_eq!(received.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
