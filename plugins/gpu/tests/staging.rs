//! Random copies through a queue must act as if each were done at once, however late the device runs them.

use omptarget_gpu::{Queue, Stream, copy_on_host};
use omptarget_sdk::{Direction, MemoryKind, Result, Strided};
use std::cell::{Cell, RefCell};

/// Runs a copy only when something waits for it.
#[derive(Default)]
struct Lazy {
    copies: RefCell<Vec<Strided>>,
    done: Cell<usize>,
    blocks: RefCell<Vec<Vec<u8>>>,
}

impl Stream for Lazy {
    type Event = usize;

    fn allocate(&self, size: usize, _: MemoryKind) -> Result<usize> {
        let mut block = vec![0; size];
        let address = block.as_mut_ptr() as usize;
        self.blocks.borrow_mut().push(block);
        Ok(address)
    }

    unsafe fn free(&self, _: usize) -> Result<()> {
        unreachable!("staging keeps its buffers")
    }

    unsafe fn copy(&self, _: Direction, copy: &Strided) -> Result<()> {
        self.copies.borrow_mut().push(*copy);
        Ok(())
    }

    fn record(&self, event: &mut Option<usize>) -> Result<()> {
        *event = Some(self.copies.borrow().len());
        Ok(())
    }

    fn wait_for(&self, &position: &usize) -> Result<()> {
        for index in self.done.get()..position {
            // SAFETY: the queue's callers vouch for the ranges.
            unsafe { copy_on_host(&self.copies.borrow()[index]) };
            self.done.set(index + 1);
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        self.wait_for(&self.copies.borrow().len())
    }
}

#[test]
fn staged_copies_keep_their_order() {
    const BYTES: usize = 9 << 20;
    let mut random = fastrand::Rng::with_seed(4);
    // The host and the device, then the model's two.
    let mut memory = [vec![0u8; BYTES], vec![0; BYTES]];
    memory.iter_mut().for_each(|side| random.fill(side));
    let mut model = memory.clone();
    let mut queue = Queue::new(Lazy::default());
    for round in 0..40 {
        for _ in 0..random.usize(1..6) {
            let width = 1 + (random.usize(..BYTES) >> random.choice([0, 2, 4, 12]).unwrap());
            let pitches = [(); 2].map(|()| width + random.usize(..100));
            let rows = 1 + random.usize(..=((BYTES - width) / (width + 100)).min(3000));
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
            // SAFETY: the offsets keep every row within its vector.
            unsafe {
                queue.copy_pageable(direction, &between(&mut memory)).unwrap();
                copy_on_host(&between(&mut model));
            }
        }
        queue.finish().unwrap();
        assert!(memory == model, "round {round}");
    }
    assert_eq!(queue.stream.blocks.borrow().len(), 3);
}
