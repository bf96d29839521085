//! Checks an access that the filter has not passed, and decides what the filter passes from then on.

use super::{
    Running, State,
    filter::Probe,
    races::{Access, Conflict, MemberId},
    site::{SCALAR_BYTES, Site},
    stack_pointer,
};
use crate::{block::Block, images, memory::MEMORY};
use omptarget_cpu::RegionKind;
use omptarget_strict::{Limits, Race, Violation, ViolationKind};
use std::{iter, ops::Range, ptr};

/// How many runs of each instruction are recorded in a leading team or thread, and in any other.
const LEADING_SAMPLES: u16 = 1024;
const SAMPLES: u16 = 8;
/// Once a launch has recorded this many accesses, only each instruction's first run in a member is recorded.
const MAX_RECORDED: usize = 100_000;
/// After its samples, an instruction may leave its range this often to find unwritten bytes, and as often again to
/// find another block. Then the filter passes all of its accesses.
const MAX_MISSES: u16 = 64;
/// Of each sort: bad accesses, races between writes and other races.
const MAX_VIOLATIONS: usize = 32;
const EVERYTHING: Range<usize> = 0..usize::MAX;

/// The memory that an access is in.
struct Found {
    /// Where the instruction needs no further check.
    safe: Range<usize>,
    /// The member whose stack it is, or else the root. `None` if races are not looked for in it.
    owner: Option<MemberId>,
}

impl Running<'_> {
    /// An instruction that reads comes here before it runs, and one that writes comes afterwards.
    pub(super) fn access(&self, probe: &Probe, address: usize, is_after: bool) {
        let (site, filter) = (&probe.site, &self.filter);
        let own_stack = stack_pointer()..self.stack_top.get();
        if own_stack.contains(&address) && !site.is_locked {
            return filter.pass(probe, own_stack);
        }
        let mut state = self.trace.state.lock();
        if site.is_locked && is_after {
            // It may have waited for another thread's update since the call before it.
            return state.races.synchronise(self.id);
        }
        let samples = match (state.recorded_accesses < MAX_RECORDED, self.is_leading) {
            (true, true) => LEADING_SAMPLES,
            (true, false) => SAMPLES,
            (false, _) => 2,
        };
        let misses = filter.count(probe).checked_sub(samples);
        let Found { safe, owner } = self.find(&mut state, site, address, is_after, misses);
        let bytes = address..address.saturating_add(site.width);
        match misses {
            None if site.is_locked => state.races.update_atomically(self.id, (owner.unwrap_or(self.id), address)),
            None => match owner.filter(|_| self.trace.looks_for_races) {
                Some(owner) => {
                    self.record(&mut state, site, owner, address, is_after);
                    if !site.writes {
                        filter.pass(probe, bytes);
                    }
                }
                None => filter.pass(probe, safe),
            },
            Some(misses) => {
                if site.is_locked {
                    state.races.assume_synchronised(self.id);
                }
                state.limits |= if misses > MAX_MISSES { Limits::ACCESSES } else { Limits::SAMPLED };
                filter.pass(probe, if misses > 2 * MAX_MISSES { EVERYTHING } else { safe });
            }
        }
    }

    fn find(&self, state: &mut State, site: &Site, address: usize, is_after: bool, misses: Option<u16>) -> Found {
        let mut stacks = iter::successors(self.shared_stack, |stack| stack.outer);
        if let Some(stack) = stacks.find(|stack| stack.bytes.contains(&address)) {
            return Found { safe: stack.bytes.clone(), owner: Some(stack.owner) };
        }
        let mut note = |kind, is_write| note(&mut state.violations, violation(site.address, kind, address, is_write));
        if self.trace.data.contains(&address) {
            // Only the first access counts, since the kernel may have overwritten the bytes.
            if let Some(index) = state.stale.iter().position(|bytes| bytes.contains(&address)) {
                state.stale.swap_remove(index);
                if !is_after {
                    note(ViolationKind::Stale, false);
                }
            }
            let starts = state.stale.iter().map(|bytes| bytes.start).filter(|&start| start > address);
            let ends = state.stale.iter().map(|bytes| bytes.end).filter(|&end| end <= address);
            let data = &self.trace.data;
            return Found {
                safe: ends.fold(data.start, usize::max)..starts.fold(data.end, usize::min),
                owner: Some(MemberId::ROOT),
            };
        }
        let mut memory = MEMORY.lock();
        let is_in_arena = memory.arena.contains(&address);
        let outside_arena =
            if address < memory.arena.start { 0..memory.arena.start } else { memory.arena.end..usize::MAX };
        let Some(block) = memory.block_at(address) else {
            // In the arena the access faults. Elsewhere it is to constants, or to memory from `malloc`.
            return Found { safe: if is_in_arena { 0..0 } else { outside_arena }, owner: None };
        };
        if block.is_retired || !block.data.contains(&address) {
            let kind = if block.is_retired {
                ViolationKind::Freed
            } else {
                ViolationKind::Outside { block: block.data.start }
            };
            note(kind, site.writes);
            return Found { safe: block.extent.clone(), owner: None };
        }
        block.narrow_unwritten(self.trace.number);
        let safe = match site.evidence_bytes.filter(|_| !is_after) {
            Some(evidence) if block.is_unwritten(address, evidence) => {
                note(ViolationKind::Unwritten { block: block.data.start }, false);
                block.data.clone()
            }
            Some(_) => written_around(block, address, misses, self.trace.looks_for_races),
            None => {
                // A program that stores the poison's own value leaves no way to tell what it has written.
                if is_after && block.is_unwritten(address, SCALAR_BYTES) && site.width >= SCALAR_BYTES {
                    block.unwritten = 0..0;
                }
                block.data.clone()
            }
        };
        Found { safe, owner: Some(MemberId::ROOT) }
    }

    /// `find` has shown that the first byte is in live memory.
    fn record(&self, state: &mut State, site: &Site, owner: MemberId, address: usize, is_write: bool) {
        let Some(member) = self.acting_for.get() else { return };
        // A vector may be loaded for only some of its elements.
        let (width, count) = match site.width {
            width @ ..=8 => (width, 1),
            _ if !is_write => return,
            width => (SCALAR_BYTES, width / SCALAR_BYTES),
        };
        state.recorded_accesses += 1;
        for address in (address..).step_by(width).take(count) {
            let mut value = [0; size_of::<u64>()];
            // SAFETY: the thread's own instruction accesses these bytes, so any fault is one that it would have.
            unsafe { ptr::copy_nonoverlapping(address as *const u8, value.as_mut_ptr(), width) };
            let value = u64::from_ne_bytes(value);
            let access = Access { instruction: site.address, is_write, may_be_atomic: site.may_be_atomic, value };
            if let Some(Conflict { earlier, between, is_update }) = state.races.access(member, (owner, address), access)
            {
                let code = images::location_of(site.address).filter(|_| self.trace.data.contains(&address));
                let race = Race {
                    offset_in_image: code.map(|code| address - (site.address - code.offset)),
                    other_code: images::location_of(earlier.instruction),
                    is_other_write: earlier.is_write,
                    may_be_atomic: [access.may_be_atomic, earlier.may_be_atomic],
                    is_between_teams: between == RegionKind::Teams,
                    is_update,
                    is_on_stack: owner != MemberId::ROOT,
                };
                note(&mut state.violations, violation(site.address, ViolationKind::Race(race), address, is_write));
            }
        }
    }
}

/// The bytes around a read that hold no poison, as far as that is worth finding out.
fn written_around(block: &Block, address: usize, misses: Option<u16>, is_sampling: bool) -> Range<usize> {
    match misses {
        None if is_sampling => 0..0,
        Some(misses) if misses > MAX_MISSES => block.data.clone(),
        _ => block.written_from(address),
    }
}

fn violation(instruction: usize, kind: ViolationKind, address: usize, is_write: bool) -> Violation {
    Violation { kind, address, is_write, code: images::location_of(instruction) }
}

/// Keeps the first of each kind, and for races the first between each two instructions.
fn note(violations: &mut Vec<Violation>, new: Violation) {
    let sort = |violation: &Violation| match violation.kind {
        ViolationKind::Race(race) => Some(violation.is_write && race.is_other_write),
        _ => None,
    };
    let is_repeat = |known: &Violation| match (known.kind, new.kind) {
        (ViolationKind::Race(first), ViolationKind::Race(second)) => {
            known.code == new.code && first.other_code == second.other_code
        }
        (first, second) => first == second && known.is_write == new.is_write,
    };
    let mut alike = violations.iter().filter(|known| sort(known) == sort(&new));
    if alike.clone().count() < MAX_VIOLATIONS && !alike.any(is_repeat) {
        violations.push(new);
    }
}
