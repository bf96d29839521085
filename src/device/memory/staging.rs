//! Groups a plan's transfers into runs of device memory, each of which travels as one copy through a staging buffer.

use crate::{
    base::host_memory::NULL_PAGE,
    map::{Plan, Transfer, WORD},
};
use std::ops::Range;

/// Moving this many unwanted bytes takes about as long as one more driver call.
const WIDEST_GAP: usize = 64 << 10;
/// A transfer that is larger than this, and alone in its run, is not worth a copy on the host.
pub const LARGEST_STAGED: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// The bytes at this host address.
    Host(usize),
    Word(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub device: usize,
    pub size: usize,
    pub content: Content,
    reference: u32,
}

impl Piece {
    pub fn end(&self) -> usize {
        self.device + self.size
    }

    fn of(transfer: &Transfer) -> Self {
        Self {
            device: transfer.device,
            size: transfer.size,
            content: Content::Host(transfer.host),
            reference: transfer.reference,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Run {
    pub device: Range<usize>,
    /// Its part of `Runs::pieces`.
    pub pieces: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Runs {
    /// By device address. Those from the host do not overlap each other; words may lie on top of them.
    pub pieces: Vec<Piece>,
    pub runs: Vec<Run>,
}

impl Runs {
    /// A gap may be written only in a block that this construct has just made.
    pub fn of_uploads(&mut self, plan: &Plan, buffer_bytes: usize) {
        self.collect(&plan.uploads);
        let words = plan.patches.iter().map(|p| Piece {
            device: p.device,
            size: WORD,
            content: Content::Word(p.value),
            reference: p.reference,
        });
        self.pieces.extend(words);
        // Stable, so that a word follows the bytes that it covers, and of two values for it the later wins.
        self.pieces.sort_by_key(|piece| piece.device);
        self.group(buffer_bytes, |before, next, gap| {
            share_block(plan, before, next) || gap == 0 && before.reference == next.reference
        });
    }

    /// A gap may be read wherever it is known to be in the same block.
    pub fn of_downloads(&mut self, plan: &Plan, buffer_bytes: usize) {
        self.collect(&plan.downloads);
        self.group(buffer_bytes, |before, next, _| {
            let (one, other) = (&plan.references[before.reference as usize], &plan.references[next.reference as usize]);
            before.reference == next.reference || one.is_pooled() && other.is_pooled() && one.block == other.block
        });
    }

    fn collect(&mut self, transfers: &[Transfer]) {
        self.pieces.clear();
        self.pieces.extend(transfers.iter().map(Piece::of));
        self.pieces.sort_by_key(|piece| piece.device);
        self.pieces.dedup_by(|next, before| {
            let joins = next.reference == before.reference && next.device <= before.end();
            if joins {
                before.size = before.size.max(next.end() - before.device);
            }
            joins
        });
    }

    fn group(&mut self, buffer_bytes: usize, may_join: impl Fn(&Piece, &Piece, usize) -> bool) {
        self.runs.clear();
        for (index, piece) in self.pieces.iter().enumerate() {
            let joined = self.runs.last_mut().filter(|run| {
                let gap = piece.device.saturating_sub(run.device.end);
                let is_large = |piece: &Piece| piece.size > LARGEST_STAGED.min(buffer_bytes);
                // Large neighbours travel better alone, unless words must be woven in.
                let is_worth_it =
                    piece.device < run.device.end || !is_large(piece) && !is_large(&self.pieces[index - 1]);
                is_worth_it && gap <= WIDEST_GAP.min(buffer_bytes / 4) && may_join(&self.pieces[index - 1], piece, gap)
            });
            match joined {
                Some(run) => (run.device.end, run.pieces.end) = (run.device.end.max(piece.end()), index + 1),
                None => self.runs.push(Run { device: piece.device..piece.end(), pieces: index..index + 1 }),
            }
        }
    }

    /// The host address of a run that should go straight to or from the program's memory.
    pub fn direct(&self, run: &Run, buffer_bytes: usize) -> Option<usize> {
        match self.pieces[run.pieces.clone()] {
            [Piece { content: Content::Host(host), size, .. }] if size > LARGEST_STAGED.min(buffer_bytes) => Some(host),
            _ => None,
        }
    }
}

/// The device range that one copy through a buffer would move, if that does for all of a direction's transfers. That is
/// so for most small constructs, and saves sorting them into runs. A null pointer is left for the longer way to report.
#[inline(always)]
pub fn single_run(plan: &Plan, is_upload: bool, buffer_bytes: usize) -> Option<Range<usize>> {
    let (transfers, others) = match is_upload {
        true => (&plan.uploads, plan.patches.len() + plan.strided_uploads.len()),
        false => (&plan.downloads, plan.strided_downloads.len()),
    };
    let block_of = |transfer: &Transfer| plan.references[transfer.reference as usize].packed_in;
    let (first, rest) =
        transfers.split_first().filter(|(first, _)| others == 0 && buffer_bytes != 0 && first.host >= NULL_PAGE)?;
    let (block, mut run) = (block_of(first), first.device..first.device + first.size);
    for transfer in rest {
        if block == 0 || block_of(transfer) != block || transfer.host < NULL_PAGE {
            return None;
        }
        run = run.start.min(transfer.device)..run.end.max(transfer.device + transfer.size);
    }
    (run.len() <= LARGEST_STAGED.min(buffer_bytes)).then_some(run)
}

fn share_block(plan: &Plan, one: &Piece, other: &Piece) -> bool {
    let block = plan.references[one.reference as usize].packed_in;
    block != 0 && block == plan.references[other.reference as usize].packed_in
}

/// Walks a run's pieces through successive windows of device addresses.
pub struct Cursor<'a> {
    /// Pieces that began in an earlier window and go on.
    carried: Vec<Piece>,
    rest: &'a [Piece],
}

impl<'a> Cursor<'a> {
    pub fn new(pieces: &'a [Piece]) -> Self {
        Self { carried: Vec::new(), rest: pieces }
    }

    /// Shows each piece that is in the window, in order, and its bytes that are.
    pub fn visit(&mut self, window: &Range<usize>, mut each: impl FnMut(&Piece, Range<usize>)) {
        let starting = self.rest.partition_point(|piece| piece.device < window.end);
        let starting = self.rest.split_off(..starting).expect("a partition point is in range");
        let carried = std::mem::take(&mut self.carried);
        // Words go last: bytes from the host may begin inside one.
        for words in [false, true] {
            for piece in carried.iter().chain(starting).filter(|p| matches!(p.content, Content::Word(_)) == words) {
                each(piece, piece.device.max(window.start)..piece.end().min(window.end));
                self.carried.extend((piece.end() > window.end).then_some(piece));
            }
        }
    }
}
