//! A block of device memory, with canaries around it and poison in it until it is written.
//!
//! ```text
//! guard pages | canary  data ... | ... data ... | ... data  canary | guard pages
//! ```

use omptarget_strict::{POISON, Violation, ViolationKind};
use std::{ops::Range, slice};

const CANARY: u8 = 0xcb;
/// Poison makes all of a block resident, so larger blocks get none.
pub const MAX_POISONED_BYTES: usize = 256 << 20;
/// How far ahead of a read poison is looked for at once.
const MAX_SEARCHED_BYTES: usize = 256 << 10;
const WORD: usize = POISON.len();

pub struct Block {
    pub data: Range<usize>,
    /// The data and its canaries.
    pub extent: Range<usize>,
    /// Whether the extent is whole pages between guard pages. Else it is on the heap.
    pub is_guarded: bool,
    /// It has been freed, and its pages wait for another block.
    pub is_retired: bool,
    /// Holds all the bytes that may still be unwritten.
    pub unwritten: Range<usize>,
    /// The launch for which `unwritten` was last narrowed.
    narrowed_for: u64,
}

impl Block {
    /// # Safety
    /// `extent` is writable, holds `data`, and belongs to the block until it is dropped.
    pub unsafe fn new(data: Range<usize>, extent: Range<usize>, is_guarded: bool) -> Self {
        let unwritten = if data.len() <= MAX_POISONED_BYTES { data.clone() } else { 0..0 };
        let mut block = Self { data, extent, is_guarded, is_retired: false, unwritten, narrowed_for: 0 };
        let mut pattern = POISON;
        pattern.rotate_left(block.unwritten.start % WORD);
        let (words, rest) = block.bytes_mut(block.unwritten.clone()).as_chunks_mut();
        words.fill(pattern);
        rest.copy_from_slice(&pattern[..rest.len()]);
        block.canaries(usize::MAX).into_iter().for_each(|canary| block.bytes_mut(canary).fill(CANARY));
        block
    }

    /// The part of the range that is in the extent.
    fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let range = range.start.max(self.extent.start)..range.end.min(self.extent.end);
        // SAFETY: the extent is writable and the block's, by the contract of `new`.
        unsafe { slice::from_raw_parts_mut(range.start as *mut u8, range.len()) }
    }

    /// The whole words of the range that are in the data, and the address of the first.
    fn words(&self, range: Range<usize>) -> (usize, &[[u8; WORD]]) {
        let range = range.start.max(self.data.start).next_multiple_of(WORD)..range.end.min(self.data.end);
        // SAFETY: the data is readable by the contract of `new`. A kernel may be writing it, which only outdates the
        // answer.
        (range.start, unsafe { slice::from_raw_parts(range.start as *const _, range.len() / WORD) })
    }

    /// Up to `depth` bytes on each side of the data.
    fn canaries(&self, depth: usize) -> [Range<usize>; 2] {
        let Self { data, extent, .. } = self;
        [
            extent.start.max(data.start.saturating_sub(depth))..data.start,
            data.end..extent.end.min(data.end.saturating_add(depth)),
        ]
    }

    /// Gives a violation for each canary that is damaged within `depth` bytes of the data, and repairs it.
    pub fn check_canaries(&mut self, depth: usize) -> impl Iterator<Item = Violation> + use<> {
        let kind = ViolationKind::Outside { block: self.data.start };
        let changed = [0, 1].map(|side| {
            let near = self.bytes_mut(self.canaries(depth)[side].clone());
            (near.iter().fold(0, |changed, byte| changed | (byte ^ CANARY)) != 0).then(|| self.repair_canary(side))?
        });
        changed.into_iter().flatten().map(move |address| Violation { kind, address, is_write: true, code: None })
    }

    /// Gives the changed byte that is nearest to the data.
    fn repair_canary(&mut self, side: usize) -> Option<usize> {
        let canary = self.canaries(usize::MAX)[side].clone();
        let bytes = self.bytes_mut(canary.clone());
        let mut changed = canary.zip(&*bytes).filter(|&(_, &byte)| byte != CANARY).map(|(address, _)| address);
        let nearest = if side == 0 { changed.next_back() } else { changed.next() };
        bytes.fill(CANARY);
        nearest
    }

    /// Takes note of a copy into the block.
    pub fn note_written(&mut self, written: &Range<usize>) {
        if written.contains(&self.unwritten.start) {
            self.unwritten.start = written.end.min(self.unwritten.end);
        } else if written.start < self.unwritten.end && written.end >= self.unwritten.end {
            self.unwritten.end = written.start.max(self.unwritten.start);
        }
    }

    /// Whether `width` bytes from `address`, or up to the block's end, are poison.
    pub fn is_unwritten(&self, address: usize, width: usize) -> bool {
        let end = (address + width).min(self.data.end);
        let mut window = end.saturating_sub(width).max(self.data.start)..end;
        // SAFETY: the window lies in the data, which is readable by the contract of `new`.
        let is_poison = |at: usize| unsafe { (at as *const u8).read_volatile() } == POISON[at % WORD];
        self.unwritten.contains(&address) && window.all(is_poison)
    }

    /// Bytes without poison, at an address in the data.
    pub fn written_from(&self, address: usize) -> Range<usize> {
        let Self { data, unwritten, .. } = self;
        if unwritten.is_empty() {
            data.clone()
        } else if address < unwritten.start {
            data.start..unwritten.start
        } else if address >= unwritten.end {
            unwritten.end..data.end
        } else {
            let (first, words) = self.words(address..address + MAX_SEARCHED_BYTES);
            address..first + WORD * words.iter().position(|&word| word == POISON).unwrap_or(words.len())
        }
    }

    /// Trims from both ends of `unwritten` the words that kernels have written, once in a launch.
    pub fn narrow_unwritten(&mut self, launch: u64) {
        if std::mem::replace(&mut self.narrowed_for, launch) == launch || self.unwritten.len() < 2 * WORD {
            return;
        }
        let (first, words) = self.words(self.unwritten.clone());
        let is_poison = |&word: &[u8; WORD]| word == POISON;
        self.unwritten = match words.iter().position(is_poison) {
            None => 0..0,
            Some(start) => {
                let end = words.iter().rposition(is_poison).unwrap_or(start) + 1;
                // The words next to these may be unwritten in part.
                (first + start * WORD - WORD).max(self.unwritten.start)
                    ..(first + end * WORD + WORD).min(self.unwritten.end)
            }
        };
    }
}
