//! Finds the program's call without unwinding, which takes longer than a small construct.
//!
//! The frames between that call and here have fixed sizes. So one real walk shows where each return address lies, and
//! when all but the last are the same again, the last lies in the same place.

use super::{Frame, own_code};
use once_cell::race::OnceBox;
use std::hint;

/// A frame that aligns the stack to at most this has the same size for the same remainder of the stack pointer.
const LARGEST_ALIGNMENT: usize = 128;
const REMAINDERS: usize = LARGEST_ALIGNMENT / 16;
/// Further paths are walked each time.
const MOST_PATHS: usize = 32;
const LONGEST_PATH_BYTES: usize = 64 << 10;
const WORD: usize = size_of::<usize>();

/// Distances are from a local variable of `find_frame`.
struct Path {
    /// The distance and the value of each return address, innermost first.
    inner: Vec<(usize, usize)>,
    last: usize,
}

static PATHS: [[OnceBox<Path>; MOST_PATHS]; REMAINDERS] =
    [const { [const { OnceBox::new() }; MOST_PATHS] }; REMAINDERS];

impl Path {
    /// # Safety
    /// `origin` is the local variable of a running `find_frame`, and has the remainder of the one that made this path.
    unsafe fn follow(&self, origin: usize) -> Option<usize> {
        // SAFETY: the first word is `find_frame`'s own return address. Each that matches names the function whose frame
        // comes next, and so shows that the following word is on the stack.
        let word = |distance: usize| unsafe { ((origin + distance) as *const usize).read_volatile() };
        let is_same = self.inner.iter().all(|&(distance, value)| word(distance) == value);
        is_same.then(|| word(self.last)).filter(|address| !own_code().contains(address))
    }
}

/// As `super::find_frame`, for a search whose result depends only on the frames that it passes.
#[inline(never)]
pub(super) fn find_frame(mut is_wanted: impl FnMut(Frame) -> bool) -> Option<usize> {
    // Elsewhere a call does not leave its return address just below the caller's frame.
    if !cfg!(target_arch = "x86_64") {
        return super::find_frame(is_wanted);
    }
    let local = 0_usize;
    let origin = hint::black_box(&raw const local) as usize;
    let paths = &PATHS[origin / 16 % REMAINDERS];
    // SAFETY: `origin` is that variable, and these paths have its remainder.
    if let Some(address) = paths.iter().map_while(OnceBox::get).find_map(|path| unsafe { path.follow(origin) }) {
        return Some(address);
    }
    let mut inner = Vec::new();
    let found = super::find_frame(|frame| {
        inner.extend((frame.stack_pointer - WORD).checked_sub(origin).map(|distance| (distance, frame.return_address)));
        is_wanted(frame)
    })?;
    let (last, _) = inner.pop()?;
    let path = Box::new(Path { inner, last });
    // SAFETY: as above. A signal handler's path may lead to another stack, and does not pass this test.
    if last < LONGEST_PATH_BYTES && unsafe { path.follow(origin) } == Some(found) {
        _ = paths.iter().try_fold(path, |path, slot| slot.set(path).err());
    }
    Some(found)
}
