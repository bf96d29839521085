//! How a loop's iterations, which count from 0, are divided among teams or threads.

use std::ops::Range;

/// The numbers are those of `omp_sched_t`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Static = 1,
    Dynamic,
    Guided,
    Auto,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Schedule {
    pub kind: Kind,
    /// Every schedule here is monotonic, so this is only kept for `omp_get_schedule`.
    pub is_monotonic: bool,
    /// 0 is a static schedule's even split.
    pub chunk: i32,
}

impl Schedule {
    const MONOTONIC: u32 = 1 << 31;

    /// A chunk below 1 asks for the default.
    pub fn new(kind: Kind, chunk: i32) -> Self {
        Self { kind, is_monotonic: false, chunk: chunk.max((kind != Kind::Static).into()) }
    }

    pub fn from_omp_sched(kind: u32, chunk: i32) -> Option<Self> {
        let kinds = [Kind::Static, Kind::Dynamic, Kind::Guided, Kind::Auto];
        let known = kinds.into_iter().find(|&known| known as u32 == kind & !Self::MONOTONIC)?;
        Some(Self { is_monotonic: kind & Self::MONOTONIC != 0, ..Self::new(known, chunk) })
    }

    pub fn omp_sched(self) -> u32 {
        self.kind as u32 | if self.is_monotonic { Self::MONOTONIC } else { 0 }
    }
}

/// One of the teams or threads that share a loop.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub number: u64,
    pub count: u64,
}

impl Member {
    pub const ONLY: Self = Self { number: 0, count: 1 };

    #[inline]
    pub fn new(number: u32, count: u32) -> Self {
        Self { number: number.into(), count: count.into() }
    }

    /// Its part of an even split, in which the first members get what is left over.
    #[inline]
    pub fn block(self, trips: u64) -> Range<u64> {
        let each = if self.count.is_power_of_two() { trips >> self.count.ilog2() } else { trips / self.count };
        let extra = trips - each * self.count;
        let start = self.number * each + self.number.min(extra);
        start..start + each + u64::from(self.number < extra)
    }

    /// Its chunks of a round-robin schedule, or its block if `chunk` is 0.
    #[inline]
    pub fn chunks(self, trips: u64, chunk: u64) -> Chunks {
        let (start, length, stride) = if chunk == 0 || self.count == 1 {
            let block = self.block(trips);
            (if block.is_empty() { trips } else { block.start }, block.end - block.start, u64::MAX)
        } else {
            (self.number.saturating_mul(chunk), chunk, self.count.saturating_mul(chunk))
        };
        Chunks::Even { start, length, stride, trips }
    }

    /// Its chunks of a guided schedule, assigned back and forth to balance their shrinking sizes.
    pub fn guided_chunks(self, trips: u64, min_chunk: u64) -> Chunks {
        Chunks::Guided { member: self, chunks_so_far: 0, start: 0, min_chunk, trips }
    }
}

/// The next chunk of a guided schedule.
pub fn guided_length(remaining: u64, members: u64, min_chunk: u64) -> u64 {
    remaining.div_ceil(2 * members).max(min_chunk).min(remaining)
}

/// A member's chunks, none of them empty, in a split that does not depend on timing.
#[derive(Debug, Clone, Copy)]
pub enum Chunks {
    Even { start: u64, length: u64, stride: u64, trips: u64 },
    Guided { member: Member, chunks_so_far: u64, start: u64, min_chunk: u64, trips: u64 },
}

impl Iterator for Chunks {
    type Item = Range<u64>;

    #[inline]
    fn next(&mut self) -> Option<Range<u64>> {
        match self {
            Self::Even { start, length, stride, trips } => {
                let chunk = (start < trips).then(|| *start..start.saturating_add(*length).min(*trips));
                *start = start.saturating_add(*stride);
                chunk
            }
            Self::Guided { member, chunks_so_far, start, min_chunk, trips } => {
                while start < trips {
                    let chunk = *start..*start + guided_length(*trips - *start, member.count, *min_chunk);
                    let place = *chunks_so_far % (2 * member.count);
                    (*start, *chunks_so_far) = (chunk.end, *chunks_so_far + 1);
                    if place.min(2 * member.count - 1 - place) == member.number {
                        return Some(chunk);
                    }
                }
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(count: u64, chunks: impl Fn(Member) -> Chunks) -> Vec<Vec<Range<u64>>> {
        (0..count).map(|number| chunks(Member { number, count }).collect()).collect()
    }

    #[test]
    fn static_schedules_are_the_specifications() {
        assert_eq!(shares(3, |member| member.chunks(7, 0)).concat(), [0..3, 3..5, 5..7]);
        assert_eq!(shares(2, |member| member.chunks(7, 2)), [[0..2, 4..6], [2..4, 6..7]]);
    }

    #[test]
    fn each_iteration_is_run_once() {
        let chunks = [0, 1, 3, 50, u64::MAX / 7, u64::MAX];
        for (trips, chunk) in [0, 1, 23, 1000, u64::MAX].into_iter().flat_map(|trips| chunks.map(|c| (trips, c))) {
            for count in (1..12).filter(|_| chunk == 0 || trips / chunk < 10_000) {
                let even = shares(count, |member| member.chunks(trips, chunk));
                for mut all in [even.concat(), shares(count, |member| member.guided_chunks(trips, chunk)).concat()] {
                    all.sort_by_key(|chunk| chunk.start);
                    let end =
                        all.iter().try_fold(0, |end, next| (next.start == end && next.end > end).then_some(next.end));
                    assert_eq!(end, Some(trips), "{count} members, chunks of {chunk}");
                }
            }
        }
    }
}
