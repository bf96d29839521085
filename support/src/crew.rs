//! Threads that run jobs for others. They start on demand and never end, and a forked child starts its own.

use crate::{lock::Backoff, setting};
use std::{
    collections::VecDeque,
    ffi::{CString, c_void},
    io, mem, process, ptr,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering},
    },
    time::Duration,
};

type Job = Box<dyn FnOnce() + Send>;

pub struct Crew {
    name: &'static str,
    most_threads: usize,
    state: AtomicPtr<State>,
}

#[derive(Default)]
struct State {
    process: u32,
    waiting_jobs: AtomicUsize,
    roster: Mutex<Roster>,
    work: Condvar,
}

#[derive(Default)]
struct Roster {
    jobs: VecDeque<(Job, Arc<Completion>)>,
    threads: usize,
    /// Threads without a job, of which `asleep` need waking.
    idle: usize,
    asleep: usize,
}

#[derive(Default)]
pub struct Completion {
    done: AtomicBool,
    awaited: Mutex<bool>,
    signal: Condvar,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Polls for the few microseconds that sleeping and waking would cost.
fn poll(ready: impl Fn() -> bool) {
    let mut backoff = Backoff::default();
    while !ready() && !backoff.is_patient() {
        backoff.pause();
    }
}

impl Completion {
    pub fn is_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }

    /// Sleeps until the job is done, or for `limit`.
    pub fn wait_for(&self, limit: Duration) -> bool {
        let mut awaited = locked(&self.awaited);
        *awaited = true;
        drop(self.signal.wait_timeout_while(awaited, limit, |_| !self.is_done()));
        self.is_done()
    }

    pub fn wait(&self) {
        poll(|| self.is_done());
        while !self.is_done() && !self.wait_for(Duration::from_secs(3600)) {}
    }

    fn complete(&self) {
        self.done.store(true, Ordering::Release);
        if *locked(&self.awaited) {
            self.signal.notify_all();
        }
    }
}

impl Crew {
    /// Jobs wait their turn once `most_threads` are busy.
    pub const fn new(name: &'static str, most_threads: usize) -> Self {
        Self { name, most_threads, state: AtomicPtr::new(ptr::null_mut()) }
    }

    fn state(&self) -> &'static State {
        loop {
            let current = self.state.load(Ordering::Acquire);
            // SAFETY: a published state is never freed.
            match unsafe { current.as_ref() } {
                Some(state) if state.process == process::id() => return state,
                _ => {
                    let fresh = Box::leak(Box::new(State { process: process::id(), ..State::default() }));
                    // The loser of a race leaks a few bytes, once.
                    let _ = self.state.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
                }
            }
        }
    }

    /// Fails, without running the job, if the crew has no thread and the system gives it none.
    pub fn spawn(&self, job: Job) -> io::Result<Arc<Completion>> {
        let state = self.state();
        let mut roster = locked(&state.roster);
        if roster.idle <= roster.jobs.len() && roster.threads < self.most_threads {
            match state.start_thread(self.name) {
                Ok(()) => (roster.threads, roster.idle) = (roster.threads + 1, roster.idle + 1),
                Err(error) if roster.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        let completion = Arc::new(Completion::default());
        roster.jobs.push_back((job, Arc::clone(&completion)));
        state.waiting_jobs.store(roster.jobs.len(), Ordering::Relaxed);
        if roster.idle - roster.asleep < roster.jobs.len() {
            state.work.notify_one();
        }
        Ok(completion)
    }

    /// Runs `job` on `copies` of the crew's threads and `meanwhile` on this one, and waits for them all.
    /// Gives the error if any copy could not start.
    pub fn run_beside(&self, copies: usize, job: &(dyn Fn() + Sync), meanwhile: impl FnOnce()) -> io::Result<()> {
        // SAFETY: every started copy is awaited below, and a panic aborts, so none outlives the borrow.
        let job: &'static (dyn Fn() + Sync) = unsafe { mem::transmute(job) };
        let started: Vec<_> = (0..copies).map(|_| self.spawn(Box::new(job))).collect();
        meanwhile();
        started.iter().flatten().for_each(|completion| completion.wait());
        started.into_iter().try_for_each(|completion| completion.map(drop))
    }
}

impl State {
    /// Not with `std::thread`: its threads begin by taking the loader's lock, to register thread-local destructors,
    /// and a caller inside `dlopen` or `dlclose` holds that lock while it waits for its job.
    fn start_thread(&'static self, name: &str) -> io::Result<()> {
        extern "C" fn serve(state: *mut c_void) -> *mut c_void {
            // SAFETY: the argument is a state, and none is ever freed.
            unsafe { &*state.cast::<State>() }.serve()
        }
        let name = CString::new(name)?;
        // SAFETY: the attributes are initialised before their use, and the new thread never ends.
        unsafe {
            let (mut thread, mut attributes) = (0, mem::zeroed());
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, stack_size());
            let status = libc::pthread_create(&mut thread, &attributes, serve, ptr::from_ref(self).cast_mut().cast());
            libc::pthread_attr_destroy(&mut attributes);
            if status != 0 {
                return Err(io::Error::from_raw_os_error(status));
            }
            libc::pthread_setname_np(thread, name.as_ptr());
        }
        Ok(())
    }

    fn serve(&self) -> ! {
        loop {
            poll(|| self.waiting_jobs.load(Ordering::Relaxed) > 0);
            let mut roster = locked(&self.roster);
            let (job, completion) = loop {
                if let Some(next) = roster.jobs.pop_front() {
                    break next;
                }
                roster.asleep += 1;
                roster = self.work.wait(roster).unwrap_or_else(PoisonError::into_inner);
                roster.asleep -= 1;
            };
            self.waiting_jobs.store(roster.jobs.len(), Ordering::Relaxed);
            roster.idle -= 1;
            drop(roster);
            job();
            // Idle first, so that the waiter's next job does not start another thread.
            locked(&self.roster).idle += 1;
            completion.complete();
        }
    }
}

/// Kernels run on these threads, so they get as much stack as the main thread or libomp's threads have.
fn stack_size() -> usize {
    const USUAL: u64 = 8 << 20;
    const FOR_UNLIMITED: u64 = 256 << 20;
    let mut limit = libc::rlimit { rlim_cur: USUAL, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the result.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    // libomp reports a bad value. A bare number is in kilobytes.
    let asked = match setting::number("OMP_STACKSIZE", 0..=u64::MAX >> 10) {
        Ok(kilobytes) => kilobytes.map(|kilobytes| kilobytes << 10),
        Err(_) => setting::bytes("OMP_STACKSIZE").unwrap_or_default(),
    };
    limit.rlim_cur.clamp(USUAL, FOR_UNLIMITED).max(asked.unwrap_or(0)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn jobs_run_at_once_up_to_the_limit_and_reuse_threads() {
        static CREW: Crew = Crew::new("test", 3);
        for _ in 0..20 {
            let all_here = Barrier::new(4);
            let meet = || _ = all_here.wait();
            CREW.run_beside(3, &meet, meet).unwrap();
        }
        let runs = AtomicUsize::new(0);
        CREW.run_beside(10, &|| _ = runs.fetch_add(1, Ordering::Relaxed), || {}).unwrap();
        assert_eq!(runs.into_inner(), 10);
        assert_eq!(locked(&CREW.state().roster).threads, 3);
    }
}
