//! A block of device memory: canaries around it, poison in it until it is written, and pages that are being watched.
//!
//! ```text
//! guard pages | canary  data ... | ... data ... | ... data  canary | guard pages
//!             |    head watch    |  body watch  |    tail watch    |
//! ```

use omptarget_strict::{
    Violation, ViolationKind,
    pages::{page_at, page_size, pages_of, set_accessible},
};
use std::{ops::Range, slice};

const CANARY: u8 = 0xcb;
/// Indexed by the address modulo 4. It makes a NaN as a `float` and as a `double`, and no valid pointer.
const POISON: [u8; 4] = [0xd3, 0xa5, 0xf5, 0xff];
/// Poison makes all of a block resident, so larger blocks get none.
const MAX_POISONED_BYTES: usize = 256 << 20;
/// How many accesses a watch follows in one launch: a page of `int`s, read and written, and some more.
const STEPS_PER_WATCH: u32 = 2500;

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Pages that are kept inaccessible, so that each access faults and can be checked.
#[derive(Default)]
pub struct Watch {
    pub pages: Range<usize>,
    pub steps_left: u32,
}

impl Watch {
    pub fn new(pages: Range<usize>) -> Option<Self> {
        set_accessible(&pages, false).then_some(Self { pages, steps_left: STEPS_PER_WATCH })
    }

    pub fn end(&mut self) {
        if !self.pages.is_empty() {
            set_accessible(&self.pages, true);
            self.pages = 0..0;
        }
    }
}

pub struct Block {
    pub data: Range<usize>,
    /// The data and its canaries.
    pub extent: Range<usize>,
    /// Whether the extent is whole pages between guard pages. Else it is on the heap, and is never watched.
    pub is_guarded: bool,
    /// Holds all the bytes that may still be unwritten.
    pub unwritten: Range<usize>,
    pub watches: [Watch; 3],
    /// Copies in progress, which need the pages accessible.
    pub pins: u32,
}

impl Block {
    /// # Safety
    /// `extent` is writable, holds `data`, and belongs to the block until it is dropped.
    pub unsafe fn new(data: Range<usize>, extent: Range<usize>, is_guarded: bool) -> Self {
        let unwritten = if data.len() <= MAX_POISONED_BYTES { data.clone() } else { 0..0 };
        let block = Self { data, extent, is_guarded, unwritten, watches: Default::default(), pins: 0 };
        let mut pattern = POISON;
        pattern.rotate_left(block.unwritten.start % POISON.len());
        // SAFETY: the bytes lie in `extent`, which is writable by this function's contract.
        let (words, rest) = unsafe { bytes(&block.unwritten) }.as_chunks_mut();
        words.fill(pattern);
        rest.copy_from_slice(&pattern[..rest.len()]);
        for canary in block.canaries() {
            // SAFETY: the canaries lie in `extent` too.
            unsafe { bytes(&canary) }.fill(CANARY);
        }
        block
    }

    fn canaries(&self) -> [Range<usize>; 2] {
        [self.extent.start..self.data.start, self.data.end..self.extent.end]
    }

    /// Ends the watches on any of the bytes.
    pub fn expose(&mut self, bytes: &Range<usize>) {
        self.watches.iter_mut().filter(|watch| overlap(&watch.pages, bytes)).for_each(Watch::end);
    }

    /// Gives a violation for each damaged canary, and repairs it.
    pub fn check_canaries(&mut self) -> impl Iterator<Item = Violation> + use<> {
        let kind = ViolationKind::Outside { block: self.data.start };
        let changed = self.repair_canaries().into_iter().flatten();
        changed.map(move |address| Violation { kind, address, is_write: true, code: None })
    }

    /// The changed byte of each canary that is nearest to the data.
    fn repair_canaries(&mut self) -> [Option<usize>; 2] {
        self.canaries().map(|canary| {
            self.expose(&canary);
            // SAFETY: it is in the extent, and accessible now.
            let bytes = unsafe { bytes(&canary) };
            if bytes.iter().fold(0, |changed, byte| changed | (byte ^ CANARY)) == 0 {
                return None;
            }
            let mut changed = canary.clone().zip(&*bytes).filter(|&(_, &byte)| byte != CANARY);
            let nearest = if canary.end == self.data.start { changed.next_back() } else { changed.next() };
            let address = nearest.map(|(address, _)| address);
            bytes.fill(CANARY);
            address
        })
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
    ///
    /// # Safety
    /// The address's page is accessible.
    pub unsafe fn is_unwritten(&self, address: usize, width: usize) -> bool {
        let page = page_at(address);
        let end = (address + width).min(self.data.end).min(page.end);
        let mut window = end.saturating_sub(width).max(self.data.start).max(page.start)..end;
        // SAFETY: the window lies in the address's page, which is accessible by this function's contract.
        let is_poison = |at: usize| unsafe { (at as *const u8).read_volatile() } == POISON[at % POISON.len()];
        // Fewer bytes than the pattern has may be poison by chance.
        self.unwritten.contains(&address) && window.len() >= width.min(self.data.len()) && window.all(is_poison)
    }

    /// Watches the pages with canaries or poison, and tells how many watches that took.
    pub fn watch(&mut self) -> usize {
        self.expose(&self.extent.clone());
        self.narrow_unwritten();
        let page = page_size();
        let head = self.extent.start..self.extent.start + page;
        let tail = (self.extent.end - page).max(head.end)..self.extent.end;
        let poisoned = if self.unwritten.is_empty() { 0..0 } else { pages_of(&self.unwritten) };
        let body = poisoned.start.max(head.end)..poisoned.end.min(tail.start);
        let [before, after] = self.canaries();
        let mut count = 0;
        for (watch, pages) in self.watches.iter_mut().zip([head, body, tail]) {
            if [&before, &after, &poisoned].iter().any(|part| overlap(part, &pages))
                && let Some(new) = Watch::new(pages)
            {
                *watch = new;
                count += 1;
            }
        }
        count
    }

    /// Trims from both ends of `unwritten` the words that kernels have written.
    fn narrow_unwritten(&mut self) {
        let width = POISON.len();
        if self.unwritten.len() < 2 * width {
            return;
        }
        let first = self.unwritten.start.next_multiple_of(width);
        // SAFETY: the words are aligned and in the data, which `watch` has just made accessible.
        let words = unsafe { slice::from_raw_parts(first as *const u32, (self.unwritten.end - first) / width) };
        let is_poison = |&word: &u32| word == u32::from_ne_bytes(POISON);
        self.unwritten = match words.iter().position(is_poison) {
            None => 0..0,
            Some(start) => {
                let end = words.iter().rposition(is_poison).unwrap_or(start) + 1;
                // The words next to these may be unwritten in part.
                (first + start * width - width).max(self.unwritten.start)
                    ..(first + end * width + width).min(self.unwritten.end)
            }
        };
    }
}

/// # Safety
/// The range is accessible device memory, and the slice is dropped before that changes.
unsafe fn bytes<'a>(range: &Range<usize>) -> &'a mut [u8] {
    // SAFETY: the range is accessible for the life of the slice by this function's contract.
    if range.is_empty() { &mut [] } else { unsafe { slice::from_raw_parts_mut(range.start as *mut u8, range.len()) } }
}
