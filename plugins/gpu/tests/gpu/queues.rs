//! The order of a queue's copies, and the memory that queues keep.

use crate::lazy::{Lazy, copy_at_once, gpu, kernel, launch};
use omptarget_gpu::{Driver, Pending, Queues, Route, Settings};
use omptarget_sdk::{Direction, MemoryKind, Strided};

const AMPLE: usize = 1 << 30;

#[test]
fn copies_act_as_if_each_were_done_at_once_whoever_does_them() {
    const BYTES: usize = 4096;
    let mut random = fastrand::Rng::with_seed(4);
    let queues = Queues::new(Lazy::with_capacity(AMPLE));
    for round in 0..2000 {
        // The host and the device, then the model's two.
        let mut memory = [vec![0u8; BYTES], vec![0; BYTES]];
        memory.iter_mut().for_each(|side| random.fill(side));
        let (mut model, mut pending) = (memory.clone(), None);
        for _ in 0..random.usize(1..6) {
            let width = 1 + (random.usize(..BYTES) >> random.choice([0, 2, 4, 8]).unwrap());
            let pitches = [(); 2].map(|()| width + random.usize(..3) * 20);
            let rows = 1 + random.usize(..=(BYTES - width) / (width + 40));
            let offsets = pitches.map(|pitch| random.usize(..=BYTES - width - (rows - 1) * pitch));
            let (direction, to, from) =
                if random.bool() { (Direction::ToDevice, 1, 0) } else { (Direction::ToHost, 0, 1) };
            let between = |sides: &mut [Vec<u8>; 2]| Strided {
                to: sides[to].as_mut_ptr() as usize + offsets[to],
                from: sides[from].as_mut_ptr() as usize + offsets[from],
                width,
                rows,
                to_pitch: pitches[to],
                from_pitch: pitches[from],
            };
            queues.driver().is_by_host.set(random.bool());
            queues.driver().route.set(random.choice([Route::Direct, Route::Direct, Route::Staged, Route::ByHost]));
            // SAFETY: the offsets keep every row within its vector.
            unsafe {
                queues.copy(direction, &between(&mut memory), &mut pending).unwrap();
                copy_at_once(&between(&mut model));
            }
        }
        pending.map(|queue| queues.synchronize(queue)).transpose().unwrap();
        assert!(memory == model, "round {round}");
    }
}

/// Enqueues a reduction of `teams` items of 8 bytes, and a download by the host.
fn keep_busy(queues: &Queues<Lazy>, host: &mut [u8], teams: u32) -> (Pending<Lazy>, u64) {
    static DEVICE: [u8; 100] = [7; 100];
    let (kernel, mut hidden, mut pending) = (kernel(40, 2, 8).unwrap(), 0, None);
    let mut launch = omptarget_sdk::Launch { teams: [teams, 0, 0], ..launch(&mut hidden, 0) };
    let geometry = gpu(Settings::default()).geometry(&kernel, 1024, &launch).unwrap();
    queues.stream_for_launch(&kernel, &geometry, &mut launch, &mut pending).unwrap();
    let copy = Strided::contiguous(host.as_mut_ptr() as usize, DEVICE.as_ptr() as usize, host.len().min(DEVICE.len()));
    queues.driver().is_by_host.set(true);
    // SAFETY: each caller keeps `host` until it has synchronised the queue.
    unsafe { queues.copy(Direction::ToHost, &copy, &mut pending) }.unwrap();
    (pending, hidden)
}

fn run_together(queues: &Queues<Lazy>, count: usize, teams: u32) {
    let mut hosts = vec![[0; 100]; count];
    let (pending, mut environments): (Vec<_>, Vec<_>) =
        hosts.iter_mut().map(|host| keep_busy(queues, host, teams)).unzip();
    pending.into_iter().flatten().for_each(|queue| queues.synchronize(queue).unwrap());
    assert!(hosts.as_flattened().iter().all(|&byte| byte == 7));
    environments.sort_unstable();
    environments.dedup();
    assert_eq!(environments.len(), count);
}

#[test]
fn idle_queues_keep_no_more_than_the_cap_and_use_it_again() {
    let queues = Queues::new(Lazy::with_capacity(AMPLE));
    let driver = queues.driver();
    for (count, teams) in [(20, 1000), (1, 100_000), (3, 3000)] {
        run_together(&queues, count, teams);
        assert!((1..=Lazy::SPARE_ENVIRONMENT_BYTES).contains(&driver.held(MemoryKind::Device)));
    }
    let allocations = driver.allocations.get();
    run_together(&queues, 1, 1000);
    assert_eq!(driver.allocations.get(), allocations);
}

#[test]
fn spare_memory_makes_room() {
    const CAPACITY: usize = 1 << 20;
    let queues = Queues::new(Lazy::with_capacity(CAPACITY));
    run_together(&queues, 2, 1000);
    queues.allocate(CAPACITY, MemoryKind::Device).unwrap();
    assert_eq!(queues.allocate(1, MemoryKind::Device).unwrap_err().to_string(), "out of memory");
}

#[test]
fn a_failed_queue_delivers_nothing_and_keeps_its_environment() {
    let (queues, mut host) = (Queues::new(Lazy::with_capacity(AMPLE)), [0; 100]);
    let (pending, environment) = keep_busy(&queues, &mut host, 1000);
    queues.driver().fails_to_wait.set(true);
    assert!(queues.synchronize(pending.unwrap()).is_err());
    assert_eq!(host, [0; 100]);
    let (pending, next_environment) = keep_busy(&queues, &mut host, 1000);
    queues.synchronize(pending.unwrap()).unwrap();
    assert!(host == [7; 100] && next_environment != environment);
}
