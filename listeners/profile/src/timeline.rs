//! The timeline's spans and memory levels. When there are too many they are thinned, so the whole run stays in view.

use bytemuck::Pod;
use omptarget_profile_file::{
    journal::{Journal, Slot},
    recording::{BLOCK_LENGTH, Block, Label, Level, Span},
};

/// 10 MB in the journal and about 45 MB of JSON, which Perfetto opens in seconds.
const MAX_SPANS: usize = 250_000;
const MAX_LEVELS: usize = 50_000;

struct List<T: Pod> {
    label: Label,
    blocks: Vec<Slot<Block<T>>>,
    length: usize,
}

impl<T: Pod> List<T>
where
    Block<T>: Pod,
{
    fn new(label: Label) -> Self {
        Self { label, blocks: Vec::new(), length: 0 }
    }

    fn push(&mut self, journal: &mut Journal, item: T) {
        if self.length == self.blocks.len() * BLOCK_LENGTH {
            self.blocks.push(journal.add(&self.label));
        }
        let block = &mut journal[self.blocks[self.length / BLOCK_LENGTH]];
        block.items[self.length % BLOCK_LENGTH] = item;
        block.count += 1;
        self.length += 1;
    }

    fn get(&self, journal: &Journal, index: usize) -> T {
        journal[self.blocks[index / BLOCK_LENGTH]].items[index % BLOCK_LENGTH]
    }

    fn items(&self, journal: &Journal) -> impl Iterator<Item = T> {
        (0..self.length).map(move |index| self.get(journal, index))
    }

    /// The items stay where they are until they are overwritten.
    fn clear(&mut self, journal: &mut Journal) {
        self.blocks.iter().for_each(|&block| journal[block].count = 0);
        self.length = 0;
    }
}

pub struct Timeline {
    pub shortest_nanoseconds: u64,
    spans: List<Span>,
    levels: List<Level>,
    /// Within each period of this length, only a device's highest and last levels are kept.
    period_nanoseconds: u64,
}

impl Timeline {
    pub fn new(shortest_nanoseconds: u64) -> Self {
        let (spans, levels) = (List::new(Label::Spans), List::new(Label::Levels));
        Self { shortest_nanoseconds, spans, levels, period_nanoseconds: 1 }
    }

    #[inline(never)]
    pub fn add(&mut self, journal: &mut Journal, span: Span) {
        if span.nanoseconds < self.shortest_nanoseconds {
            return;
        }
        self.spans.push(journal, span);
        if self.spans.length == MAX_SPANS {
            let mut lengths: Vec<_> = self.spans.items(journal).map(|span| span.nanoseconds).collect();
            self.shortest_nanoseconds = *lengths.select_nth_unstable(MAX_SPANS / 2).1 + 1;
            self.spans.clear(journal);
            (0..MAX_SPANS).for_each(|index| self.add(journal, self.spans.get(journal, index)));
        }
    }

    #[inline(never)]
    pub fn add_level(&mut self, journal: &mut Journal, level: Level) {
        self.levels.push(journal, level);
        if self.levels.length == MAX_LEVELS {
            let mut levels: Vec<_> = self.levels.items(journal).collect();
            levels.sort_by_key(|level| (level.device, level.time));
            levels = thinned(&levels, self.period_nanoseconds);
            while levels.len() > MAX_LEVELS / 2 {
                self.period_nanoseconds *= 4;
                levels = thinned(&levels, self.period_nanoseconds);
            }
            self.levels.clear(journal);
            levels.into_iter().for_each(|level| self.levels.push(journal, level));
        }
    }
}

fn thinned(levels: &[Level], period: u64) -> Vec<Level> {
    let periods = levels.chunk_by(|a, b| a.device == b.device && a.time / period == b.time / period);
    let kept = periods.flat_map(|levels| {
        let (last, others) = levels.split_last().unzip();
        let highest = others.into_iter().flatten().max_by_key(|level| level.bytes);
        highest.filter(|highest| last.is_some_and(|last| highest.bytes > last.bytes)).into_iter().chain(last)
    });
    kept.copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_longest_spans_and_its_peaks_from_start_to_end() {
        let (mut timeline, journal) = (Timeline::new(0), &mut Journal::in_memory());
        for began in 0..4 * MAX_SPANS as u64 {
            let size = if began % 1000 == 0 { 5000 } else { began % 7 };
            timeline.add(journal, Span { began, nanoseconds: size, ..Span::default() });
            timeline.add_level(journal, Level { time: began, bytes: size, device: 0 });
            assert!(timeline.spans.length < MAX_SPANS && timeline.levels.length < MAX_LEVELS);
        }
        assert_eq!(timeline.spans.items(journal).filter(|span| span.nanoseconds == 5000).count(), 1000);
        assert!(timeline.spans.items(journal).all(|span| span.nanoseconds >= timeline.shortest_nanoseconds));
        assert_eq!(timeline.levels.items(journal).filter(|level| level.bytes == 5000).count(), 1000);
    }
}
