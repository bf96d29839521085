//! Watches the stale bytes of `declare target` variables. No clause tells which of those a kernel uses.

use crate::block::Watch;
use omptarget_strict::pages::pages_of;
use std::ops::Range;

#[derive(Default)]
pub struct Variables {
    stale: Vec<Range<usize>>,
    pub watches: Vec<Watch>,
    /// Copies in progress outside the blocks, which need their pages accessible.
    pub pins: u32,
}

impl Variables {
    /// The bytes are in the data of loaded images.
    pub fn watch(&mut self, stale: Vec<Range<usize>>) {
        if self.pins > 0 || stale.is_empty() {
            return;
        }
        self.end();
        let mut pages: Vec<_> = stale.iter().map(pages_of).collect();
        pages.sort_by_key(|pages| pages.start);
        pages.dedup_by(|next, kept| {
            let is_joined = next.start <= kept.end;
            kept.end = if is_joined { kept.end.max(next.end) } else { kept.end };
            is_joined
        });
        self.watches.extend(pages.into_iter().filter_map(Watch::new));
        self.stale = stale;
    }

    pub fn end(&mut self) {
        self.watches.drain(..).for_each(|mut watch| watch.end());
    }

    /// Whether the address is stale. Only the first access counts, since the kernel may have overwritten the bytes.
    pub fn take_stale(&mut self, address: usize) -> bool {
        let index = self.stale.iter().position(|bytes| bytes.contains(&address));
        index.map(|index| self.stale.swap_remove(index)).is_some()
    }
}
