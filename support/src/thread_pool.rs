//! A thread pool. Its threads start on demand and never end, and a forked child starts its own.

use crate::{lock::Backoff, thread};
use std::{
    collections::VecDeque,
    io, mem, process, ptr,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering},
    },
    time::Duration,
};

type Job = Box<dyn FnOnce() + Send>;

pub struct ThreadPool {
    name: &'static str,
    max_threads: usize,
    state: AtomicPtr<State>,
}

#[derive(Default)]
struct State {
    process: u32,
    waiting_jobs: AtomicUsize,
    queue: Mutex<Queue>,
    work: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<(Job, Arc<Completion>)>,
    threads: usize,
    /// Threads without a job.
    idle: usize,
    /// The idle threads that wait on the condition variable.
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
    while !ready() && !backoff.would_sleep() {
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

impl ThreadPool {
    /// Jobs wait their turn once `max_threads` are busy.
    pub const fn new(name: &'static str, max_threads: usize) -> Self {
        Self { name, max_threads, state: AtomicPtr::new(ptr::null_mut()) }
    }

    fn state(&self) -> &'static State {
        loop {
            let current = self.state.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from `Box::leak` below, and is never freed.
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

    /// Fails, without running the job, if the pool has no thread and the system gives it none.
    pub fn spawn(&self, job: Job) -> io::Result<Arc<Completion>> {
        let state = self.state();
        let mut queue = locked(&state.queue);
        if queue.idle <= queue.jobs.len() && queue.threads < self.max_threads {
            match thread::spawn(self.name, thread::kernel_stack_size(), move || state.serve()) {
                Ok(_) => (queue.threads, queue.idle) = (queue.threads + 1, queue.idle + 1),
                Err(error) if queue.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        let completion = Arc::new(Completion::default());
        queue.jobs.push_back((job, Arc::clone(&completion)));
        state.waiting_jobs.store(queue.jobs.len(), Ordering::Relaxed);
        if queue.idle - queue.asleep < queue.jobs.len() {
            state.work.notify_one();
        }
        Ok(completion)
    }

    /// Runs `job` `copies` times in the pool and `meanwhile` on this thread, and waits for them all.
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
    fn serve(&self) -> ! {
        loop {
            poll(|| self.waiting_jobs.load(Ordering::Relaxed) > 0);
            let mut queue = locked(&self.queue);
            let (job, completion) = loop {
                if let Some(next) = queue.jobs.pop_front() {
                    break next;
                }
                queue.asleep += 1;
                queue = self.work.wait(queue).unwrap_or_else(PoisonError::into_inner);
                queue.asleep -= 1;
            };
            self.waiting_jobs.store(queue.jobs.len(), Ordering::Relaxed);
            queue.idle -= 1;
            drop(queue);
            job();
            // Count as idle before completing, so that the waiter's next job does not start another thread.
            locked(&self.queue).idle += 1;
            completion.complete();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn jobs_run_at_once_up_to_the_limit_and_reuse_threads() {
        static POOL: ThreadPool = ThreadPool::new("test", 3);
        for _ in 0..20 {
            let all_here = Barrier::new(4);
            let meet = || _ = all_here.wait();
            POOL.run_beside(3, &meet, meet).unwrap();
        }
        let runs = AtomicUsize::new(0);
        POOL.run_beside(10, &|| _ = runs.fetch_add(1, Ordering::Relaxed), || {}).unwrap();
        assert_eq!(runs.into_inner(), 10);
        assert_eq!(locked(&POOL.state().queue).threads, 3);
    }
}
