//! The RPC server against whole warps on several ports, which the x86_64 twins of `test-c/` cannot play.

use crate::lazy::{Lazy, gpu, kernel, launch};
use omptarget_gpu::{Global, Module, Pending, Queues, Settings};
use omptarget_sdk::{Error, Image, MemoryKind, Result};
use std::{
    cell::UnsafeCell,
    ffi::{CStr, c_void},
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    thread,
};

const HOST_CALL: u64 = (b'o' as u64) << 24;

/// An image whose only global is a client of this size.
struct WithClient {
    queues: &'static Queues<Lazy>,
    client: UnsafeCell<[usize; 69]>,
    size: usize,
    warp: Option<u32>,
}

impl WithClient {
    fn new(size: usize) -> Self {
        // The server's thread outlives the test.
        let queues = Box::leak(Box::new(Queues::new(Lazy::with_capacity(1 << 30))));
        Self { queues, client: UnsafeCell::new([0; 69]), size, warp: None }
    }

    /// Starts the image and a kernel, and gives the client's fields.
    fn launch(&self, pending: &mut Pending<Lazy>) -> Result<[usize; 5]> {
        let (gpu, kernel, mut hidden) = (gpu(Settings::default()), kernel(48, 2, 0)?, 0);
        gpu.start_image(self, &Image::from_bytes(&[]), &[])?;
        let mut launch = launch(&mut hidden, 0);
        self.queues.stream_for_launch(&kernel, &gpu.geometry(&kernel, 1024, &launch)?, &mut launch, pending)?;
        // SAFETY: `start_image` has waited for its copy to the client.
        Ok(unsafe { *self.client.get().cast() })
    }
}

impl Module for WithClient {
    type Driver = Lazy;

    const INIT_KERNEL: &CStr = c"init";
    const FINI_KERNEL: &CStr = c"fini";

    fn global(&self, name: &CStr) -> Result<Option<Global>> {
        Ok((name == c"__llvm_rpc_client").then_some(Global { address: self.client.get() as usize, size: self.size }))
    }
    fn queues(&self) -> &Queues<Lazy> {
        self.queues
    }
    fn warp(&self) -> Option<u32> {
        self.warp
    }
    fn run(&self, _: &CStr) -> Result<()> {
        Err(Error::new("there is no such kernel"))
    }
}

/// The client's side of one port.
struct Warp {
    inbox: &'static AtomicU32,
    outbox: &'static AtomicU32,
    packets: *mut [u64; 8],
    lanes: Vec<usize>,
}

impl Warp {
    fn open(
        [_, inbox, outbox, headers, packets]: [usize; 5],
        size: usize,
        port: usize,
        mask: u64,
        opcode: u64,
    ) -> Self {
        let (packets, lanes) = ((packets + port * size * 64) as _, (0..size).filter(|lane| mask >> lane & 1 != 0));
        // SAFETY: the server gave these addresses for more ports than the tests use, and never frees them.
        unsafe {
            let [inbox, outbox] = [inbox, outbox].map(|start| AtomicU32::from_ptr((start + 4 * port) as _));
            *((headers + 16 * port) as *mut [u64; 2]) = [mask, opcode];
            Self { inbox, outbox, packets, lanes: lanes.collect() }
        }
    }

    /// Waits for the client's turn, and gives a lane's packet.
    fn packet(&mut self, lane: usize) -> &mut [u64; 8] {
        while self.inbox.load(SeqCst) != self.outbox.load(SeqCst) {
            thread::yield_now();
        }
        // SAFETY: the lane is one of this port's, and it is the client's turn.
        unsafe { &mut *self.packets.add(lane) }
    }

    /// Sends each lane's words, in as many packets as the longest needs.
    fn send(&mut self, words: impl Fn(usize) -> Vec<u64>) {
        let lanes: Vec<_> = self.lanes.iter().map(|&lane| (lane, words(lane))).collect();
        for start in (0..lanes.iter().map(|(_, words)| words.len()).max().unwrap()).step_by(8) {
            for (lane, words) in &lanes {
                *self.packet(*lane) = std::array::from_fn(|index| words.get(start + index).copied().unwrap_or(!0));
            }
            self.outbox.fetch_xor(1, SeqCst);
        }
    }
}

/// The argument is a count, and then that many words.
unsafe extern "C" fn add_up(argument: *mut c_void) -> u64 {
    let words = argument.cast::<u64>();
    // SAFETY: the test below sends such an argument.
    unsafe { std::slice::from_raw_parts(words.add(1), *words as usize) }.iter().sum()
}

fn add_up_in_each_lane(image: &WithClient, size: usize) {
    let mut pending = None;
    let client = image.launch(&mut pending).unwrap();
    let warp = |port: usize| {
        let mut random = fastrand::Rng::with_seed(port as u64);
        for _ in 0..50 {
            let counts: [u64; 64] = std::array::from_fn(|_| random.u64(..30));
            let mut warp = Warp::open(client, size, port, random.u64(1..=u64::MAX >> (64 - size)), HOST_CALL);
            warp.send(|lane| [8 + 8 * counts[lane], counts[lane]].into_iter().chain(1..=counts[lane]).collect());
            warp.send(|_| vec![add_up as *const () as u64]);
            for lane in warp.lanes.clone() {
                assert_eq!(warp.packet(lane)[0], counts[lane] * (counts[lane] + 1) / 2);
            }
        }
    };
    thread::scope(|scope| [0, 1, client[0] - 1].map(|port| scope.spawn(move || warp(port))).map(drop));
    image.queues.synchronize(pending.unwrap()).unwrap();
}

#[test]
fn each_lane_of_each_warp_gets_its_own_answer() {
    add_up_in_each_lane(&WithClient::new(552), 32);
}

#[test]
fn an_image_may_have_wider_warps_than_the_gpu_and_the_image_before_it() {
    let mut image = WithClient::new(552);
    gpu(Settings::default()).start_image(&image, &Image::from_bytes(&[]), &[]).unwrap().stop(&image).unwrap();
    image.warp = Some(64);
    add_up_in_each_lane(&image, 64);
}

#[test]
fn a_short_opcode_keeps_nothing_of_an_unloaded_images_last_one() {
    let (image, mut pending) = (WithClient::new(552), None);
    let started = gpu(Settings::default()).start_image(&image, &Image::from_bytes(&[]), &[]).unwrap();
    // SAFETY: `start_image` has waited for its copy to the client.
    let before: [usize; 5] = unsafe { *image.client.get().cast() };
    Warp::open(before, 32, 0, 1, HOST_CALL);
    started.stop(&image).unwrap();
    assert_eq!(image.launch(&mut pending).unwrap(), before);
    // SAFETY: the second word of the first header is its opcode, and no kernel runs.
    assert_eq!(unsafe { *(before[3] as *const u64).add(1) }, 0);
    image.queues.synchronize(pending.unwrap()).unwrap();
}

#[test]
fn a_kernel_that_faults_within_a_call_hangs_nothing() {
    let (image, mut pending) = (WithClient::new(552), None);
    Warp::open(image.launch(&mut pending).unwrap(), 32, 0, 1, HOST_CALL).send(|_| vec![1000]);
    image.queues.driver().fails_to_wait.set(true);
    assert_eq!(image.queues.synchronize(pending.unwrap()).unwrap_err().to_string(), "the wait failed");
}

#[test]
fn ports_pass_from_an_unloaded_image_to_the_next() {
    let image = WithClient::new(552);
    let start = || gpu(Settings::default()).start_image(&image, &Image::from_bytes(&[]), &[]).unwrap();
    start().stop(&image).unwrap();
    let held = image.queues.driver().held(MemoryKind::Host);
    let _both = [start(), start()];
    assert_eq!(image.queues.driver().held(MemoryKind::Host), 2 * held);
}

#[test]
fn an_unknown_client_is_refused() {
    assert!(WithClient::new(544).launch(&mut None).unwrap_err().to_string().contains("RPC client has 544 bytes"));
}
