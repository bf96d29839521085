//! Clang's worksharing loops, `distribute` and `sections`, and `ordered`.

use super::{
    ALONE, Function, Location, no_op,
    parallel::Team,
    schedule::{self, Chunks, Kind, Member},
    task::{self, Task},
};
use std::{cell::Cell, ops::Range, sync::atomic::Ordering::Relaxed};

/// libomp's numbers for the schedules.
pub mod code {
    pub const STATIC_CHUNKED: i32 = 33;
    pub const STATIC: i32 = 34;
    pub const DYNAMIC: i32 = 35;
    pub const GUIDED: i32 = 36;
    pub const RUNTIME: i32 = 37;
    pub const SIMD_STATIC_CHUNKED: i32 = 45;
    pub const SIMD_GUIDED: i32 = 46;
    pub const SIMD_RUNTIME: i32 = 47;
    /// Each of the first six has an `ordered` form, this much higher.
    pub const ORDERED: i32 = 32;
    pub const FIRST_ORDERED: i32 = STATIC_CHUNKED + ORDERED;
    pub const DISTRIBUTE_CHUNKED: i32 = 91;
    pub const DISTRIBUTE: i32 = 92;
    /// The higher bits are modifiers. They are ignored, since every schedule here is monotonic.
    pub const KIND: i32 = 0xff;
}

/// The type of a loop's bounds.
pub trait Bound: Copy + Into<i128> {
    type Step: Bound;
    fn wrap(value: u64) -> Self;

    #[inline]
    fn bits(self) -> u64 {
        self.into() as u64
    }
}

macro_rules! bounds {
    ($($bound:ty, $step:ty, $begin:ident;)*) => {$(
        impl Bound for $bound {
            type Step = $step;

            #[inline]
            fn wrap(value: u64) -> Self {
                value as Self
            }
        }

        #[unsafe(no_mangle)]
        extern "C" fn $begin(site: usize, schedule: i32, lower: $bound, upper: $bound, step: $step, chunk: $step) {
            begin_loop(site, schedule, IterationSpace::new(lower, upper, step), chunk.max(1) as u64);
        }
    )*};
}

bounds! {
    i32, i32, omptarget_cpu_begin_loop_4;
    u32, i32, omptarget_cpu_begin_loop_4u;
    i64, i64, omptarget_cpu_begin_loop_8;
    u64, i64, omptarget_cpu_begin_loop_8u;
}

/// The values of a loop's variable, in wrapping arithmetic.
#[derive(Clone, Copy)]
struct IterationSpace {
    first: u64,
    step: u64,
    trips: u64,
}

impl IterationSpace {
    #[inline]
    fn new<T: Bound>(lower: T, upper: T, step: T::Step) -> Self {
        let (distance, signed_step) = (upper.into() - lower.into(), step.into());
        let trips = match signed_step {
            1 => (distance + 1).max(0),
            _ => (distance + signed_step).checked_div(signed_step).unwrap_or(0).max(0),
        };
        Self { first: lower.bits(), step: step.bits(), trips: trips as u64 }
    }

    #[inline]
    fn value<T: Bound>(self, iteration: u64) -> T {
        T::wrap(self.first.wrapping_add(iteration.wrapping_mul(self.step)))
    }
}

impl Task<'_> {
    /// The thread's position in a loop of its team.
    #[inline]
    pub fn join_loop(&self, trips: u64) -> Member {
        self.team.filter(|_| self.number == 0).inspect(|team| team.job.note_loop(trips));
        self.member()
    }

    /// The team's position in a `distribute` loop.
    #[inline]
    pub fn join_distribute(&self, trips: u64) -> Member {
        let member = self.group.member();
        if self.group.clauses.trips == 0 && self.number == 0 {
            self.group.share.inspect(|share| share.note_loop(trips));
        }
        member
    }
}

/// Gives the caller's first chunk and the stride to its next, or bounds just past the end if it has none.
extern "C" fn static_init<T: Bound>(
    _: Location,
    thread: i32,
    schedule: i32,
    is_last: &mut i32,
    lower: &mut T,
    upper: &mut T,
    stride: &mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    let schedule = schedule & code::KIND;
    // The usual loop inside `teams`. Its caller has no use for the stride.
    if schedule == code::STATIC && thread == ALONE {
        *is_last = 1;
        return;
    }
    if schedule == code::DISTRIBUTE && step.into() == 1 {
        return distribute_evenly(is_last, lower, upper, stride);
    }
    split_statically(schedule, is_last, lower, upper, stride, [step, chunk]);
}

/// The caller's variables. They hold the whole loop's bounds on entry, and the caller's part on return.
struct Bounds<'a, T: Bound> {
    is_last: &'a mut i32,
    lower: &'a mut T,
    upper: &'a mut T,
    stride: &'a mut T::Step,
}

impl<T: Bound> Bounds<'_, T> {
    /// The stride must be as small as possible, because the caller adds it to its bounds, which could overflow.
    #[inline]
    fn set(self, space: IterationSpace, first: Range<u64>, stride: u64, has_last: bool) {
        if space.trips > 0 {
            (*self.lower, *self.upper) = (space.value(first.start), space.value(first.end - 1));
        }
        (*self.stride, *self.is_last) = (T::Step::wrap(stride.wrapping_mul(space.step)), has_last.into());
    }

    #[inline]
    fn set_block(self, space: IterationSpace, member: Member) {
        let Range { start, end } = member.block(space.trips);
        self.set(space, start..end, (end - start).max(1), end == space.trips && start < end);
    }
}

/// This and `split_statically` take separate arguments, which fit in registers, so that `static_init` needs no frame.
#[inline(never)]
fn distribute_evenly<T: Bound>(is_last: &mut i32, lower: &mut T, upper: &mut T, stride: &mut T::Step) {
    let bounds = Bounds { is_last, lower, upper, stride };
    let space = IterationSpace::new(*bounds.lower, *bounds.upper, T::Step::wrap(1));
    bounds.set_block(space, task::current().join_distribute(space.trips));
}

#[inline(never)]
fn split_statically<T: Bound>(
    schedule: i32,
    is_last: &mut i32,
    lower: &mut T,
    upper: &mut T,
    stride: &mut T::Step,
    [step, chunk]: [T::Step; 2],
) {
    let bounds = Bounds { is_last, lower, upper, stride };
    let (task, space) = (task::current(), IterationSpace::new(*bounds.lower, *bounds.upper, step));
    let trips = space.trips;
    let member = match schedule {
        code::DISTRIBUTE => task.join_distribute(trips),
        code::DISTRIBUTE_CHUNKED => {
            task.group.share.inspect(|share| share.note_chunks());
            task.join_distribute(trips)
        }
        _ => task.join_loop(trips),
    };
    if trips == 0 || !matches!(schedule, code::STATIC_CHUNKED | code::SIMD_STATIC_CHUNKED | code::DISTRIBUTE_CHUNKED) {
        return bounds.set_block(space, member);
    }
    let chunk = (chunk.into().max(1) as u64).min(trips);
    let chunks = trips.div_ceil(chunk);
    let start = if member.number < chunks { member.number * chunk } else { trips };
    let (first, stride) = (start..start.saturating_add(chunk).min(trips), chunk * member.count.min(chunks));
    bounds.set(space, first, stride, (chunks - 1) % member.count == member.number);
}

/// Where a thread's chunks come from.
#[derive(Clone, Copy)]
enum Source {
    Fixed(Chunks),
    /// The team's counter, which was `base` when the loop began.
    Counter {
        base: u64,
        min_chunk: u64,
        is_guided: bool,
    },
}

#[derive(Clone, Copy)]
struct Dispatch {
    space: IterationSpace,
    source: Source,
    /// The team's count of ordered iterations when an `ordered` loop began.
    ordered_base: Option<u64>,
}

/// The thread's current chunk of an `ordered` loop, counted in the team's ordered iterations.
#[derive(Clone, Copy)]
struct Turn {
    start: u64,
    end: u64,
    iterations_left: u64,
}

#[derive(Default)]
pub struct LoopState {
    dispatch: Cell<Option<Dispatch>>,
    turn: Cell<Option<Turn>>,
    /// The total trip counts of the dynamic loops and of the `ordered` loops so far.
    dynamic_trips: Cell<u64>,
    ordered_trips: Cell<u64>,
}

fn advance(total: &Cell<u64>, trips: u64) -> u64 {
    total.replace(total.get().wrapping_add(trips))
}

fn begin_loop(site: usize, schedule: i32, space: IterationSpace, chunk: u64) {
    let (task, schedule, trips) = (task::current(), schedule & code::KIND, space.trips);
    let is_ordered = schedule >= code::FIRST_ORDERED;
    let (kind, chunk) = match if is_ordered { schedule - code::ORDERED } else { schedule } {
        code::STATIC_CHUNKED | code::SIMD_STATIC_CHUNKED => (Kind::Static, chunk),
        code::DYNAMIC => (Kind::Dynamic, chunk),
        code::GUIDED | code::SIMD_GUIDED => (Kind::Guided, chunk),
        code::RUNTIME | code::SIMD_RUNTIME => {
            let schedule = task.icvs.get().schedule;
            (schedule.kind, schedule.chunk as u64)
        }
        _ => (Kind::Auto, 0),
    };
    let member = task.join_loop(trips);
    let source = match (task.team, kind) {
        (None, _) | (_, Kind::Auto) => Source::Fixed(member.chunks(trips, 0)),
        (Some(team), Kind::Dynamic | Kind::Guided) if may_follow_timing(task, team, site) => {
            let base = advance(&task.loops.dynamic_trips, trips);
            Source::Counter { base, min_chunk: chunk, is_guided: kind == Kind::Guided }
        }
        (_, Kind::Guided) => Source::Fixed(member.guided_chunks(trips, chunk)),
        (_, Kind::Static | Kind::Dynamic) => Source::Fixed(member.chunks(trips, chunk)),
    };
    let ordered_base = is_ordered.then(|| task.loops.begin_ordered_loop(trips));
    task.loops.dispatch.set(Some(Dispatch { space, source, ordered_base }));
}

/// A loop that might feed a reduction gets a fixed schedule, until a complete run has shown that it has no reduction.
fn may_follow_timing(task: &Task<'_>, team: &Team<'_>, site: usize) -> bool {
    if task.number == 0 {
        team.shared.last_dynamic_loop.store(site, Relaxed);
    }
    let imports = &task.group.program.imports;
    imports.may_follow_timing && (!imports.has_reductions || team.shared.unreduced_loop == site)
}

fn take_chunk(team: &Team<'_>, trips: u64, base: u64, min_chunk: u64, is_guided: bool) -> Option<Range<u64>> {
    let chunk_at = |taken: u64| {
        let (start, members) = (taken.wrapping_sub(base), team.size.into());
        let remaining = trips.checked_sub(start).filter(|&remaining| remaining > 0)?;
        Some(
            start
                ..start
                    + if is_guided {
                        schedule::guided_length(remaining, members, min_chunk)
                    } else {
                        min_chunk.min(remaining)
                    },
        )
    };
    let take = |taken| chunk_at(taken).map(|chunk| base.wrapping_add(chunk.end));
    chunk_at(team.shared.taken_iterations.0.fetch_update(Relaxed, Relaxed, take).ok()?)
}

/// Gives 0 when the thread has no more chunks.
extern "C" fn dispatch_next<T: Bound>(
    _: Location,
    _thread: i32,
    is_last: &mut i32,
    lower: &mut T,
    upper: &mut T,
    step: &mut T::Step,
) -> i32 {
    let task = task::current();
    task.end_turn();
    let Some(mut dispatch) = task.loops.dispatch.take() else { return 0 };
    let space = dispatch.space;
    let chunk = match &mut dispatch.source {
        Source::Fixed(chunks) => chunks.next(),
        &mut Source::Counter { base, min_chunk, is_guided } => {
            task.team.and_then(|team| take_chunk(team, space.trips, base, min_chunk, is_guided))
        }
    };
    let Some(chunk) = chunk else { return 0 };
    task.loops.dispatch.set(Some(dispatch));
    dispatch.ordered_base.inspect(|&base| task.begin_turn(base, &chunk));
    (*lower, *upper) = (space.value(chunk.start), space.value(chunk.end - 1));
    (*step, *is_last) = (T::Step::wrap(space.step), (chunk.end == space.trips).into());
    1
}

impl LoopState {
    #[inline]
    pub fn is_in_dispatched_loop(&self) -> bool {
        self.dispatch.get().is_some()
    }

    /// Gives the base for `begin_turn`.
    pub fn begin_ordered_loop(&self, trips: u64) -> u64 {
        advance(&self.ordered_trips, trips)
    }
}

impl Task<'_> {
    pub fn begin_turn(&self, base: u64, chunk: &Range<u64>) {
        let (start, end) = (base + chunk.start, base + chunk.end);
        self.loops.turn.set(Some(Turn { start, end, iterations_left: end - start }));
    }

    #[inline]
    pub fn end_turn(&self) {
        if let Some((team, turn)) = self.team.zip(self.loops.turn.take()) {
            team.wait_for(&team.shared.ordered_iterations, turn.start, false);
            team.raise(&team.shared.ordered_iterations, turn.end);
        }
    }
}

extern "C" fn begin_ordered() {
    let task = task::current();
    if let Some((team, turn)) = task.team.zip(task.loops.turn.get()) {
        team.wait_for(&team.shared.ordered_iterations, turn.start, false);
    }
}

/// The next chunk need not wait for the rest of this one's last iteration.
extern "C" fn end_ordered() {
    let task = task::current();
    if task.loops.turn.get().is_some_and(|turn| turn.iterations_left == 1) {
        task.end_turn();
    }
}

extern "C" fn end_ordered_iteration() {
    let one_less = |turn: Turn| Turn { iterations_left: turn.iterations_left - 1, ..turn };
    task::current().loops.turn.update(|turn| turn.map(one_less));
}

pub fn find(name: &[u8]) -> Option<Function> {
    unsafe extern "C" {
        fn omptarget_cpu_dispatch_init_4();
        fn omptarget_cpu_dispatch_init_4u();
        fn omptarget_cpu_dispatch_init_8();
        fn omptarget_cpu_dispatch_init_8u();
    }
    Some(match name.strip_prefix(b"__kmpc_")? {
        b"for_static_init_4" => static_init::<i32> as _,
        b"for_static_init_4u" => static_init::<u32> as _,
        b"for_static_init_8" => static_init::<i64> as _,
        b"for_static_init_8u" => static_init::<u64> as _,
        b"dispatch_init_4" => omptarget_cpu_dispatch_init_4 as _,
        b"dispatch_init_4u" => omptarget_cpu_dispatch_init_4u as _,
        b"dispatch_init_8" => omptarget_cpu_dispatch_init_8 as _,
        b"dispatch_init_8u" => omptarget_cpu_dispatch_init_8u as _,
        b"dispatch_next_4" => dispatch_next::<i32> as _,
        b"dispatch_next_4u" => dispatch_next::<u32> as _,
        b"dispatch_next_8" => dispatch_next::<i64> as _,
        b"dispatch_next_8u" => dispatch_next::<u64> as _,
        b"dispatch_fini_4" | b"dispatch_fini_4u" | b"dispatch_fini_8" | b"dispatch_fini_8u" => {
            end_ordered_iteration as _
        }
        b"for_static_fini" | b"dispatch_deinit" => no_op as _,
        b"ordered" => begin_ordered as _,
        b"end_ordered" => end_ordered as _,
        _ => return None,
    })
}
