//! The program's calls that led to a directive. One in a header or a wrapper says little without them.

use crate::{current::CURRENT, issue::Issue};
use omptarget_listener::{CallSite, Event, EventKind, Runtime};
use omptarget_sdk::support::{lock::Lock, objects};
use omptarget_strict::TokenBucket;
use rustc_hash::FxHashMap;
use std::{ffi::c_int, ops::Range, ptr, time::Duration};

/// Template libraries without optimisation put about five frames between a directive and their user.
const KEPT_FRAMES: usize = 8;
/// With room for the checker's and the runtime's.
const WALKED_FRAMES: usize = 40;
/// A loop that makes mappings all the time gets callers for only some, in a twentieth of its time.
const FIRST_WALKS: usize = 4000;
const WALK_INTERVAL: Duration = Duration::from_micros(200);

/// An address in each call, innermost first, and then zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Stack([usize; KEPT_FRAMES]);

impl Stack {
    /// From the program's call of the runtime outwards. It takes microseconds.
    fn of_this_thread(runtime: &Range<usize>) -> Self {
        let mut frames = [ptr::null_mut(); WALKED_FRAMES];
        // SAFETY: the array has `WALKED_FRAMES` elements.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr(), WALKED_FRAMES as c_int) } as usize;
        // A return address lies after its call, perhaps on the next line.
        let calls = frames[..count].iter().map(|&frame| frame as usize - 1);
        let outside = calls.skip_while(|call| !runtime.contains(call)).skip_while(|call| runtime.contains(call));
        let mut stack = Self::default();
        stack.0.iter_mut().zip(outside).for_each(|(slot, call)| *slot = call);
        stack
    }

    pub fn addresses(&self) -> impl Iterator<Item = usize> {
        self.0.into_iter().take_while(|&address| address != 0)
    }
}

pub struct Callers {
    /// The runtime's code.
    runtime: Range<usize>,
    /// By device and address, for the mappings that outlive their construct.
    of_mappings: Lock<FxHashMap<(i32, usize), Stack>>,
    walks: Lock<TokenBucket>,
}

impl Callers {
    pub fn new(runtime: &Runtime) -> Self {
        let runtime = objects::at(runtime.find_location as usize, |object| object.span()).unwrap_or_default();
        Self { runtime, of_mappings: Lock::default(), walks: Lock::new(TokenBucket::new(FIRST_WALKS, WALK_INTERVAL)) }
    }

    /// Call it after the event's issues have been reported.
    pub fn follow(&self, event: &Event<'_>) {
        match event.kind {
            EventKind::Entered(clauses) if CURRENT.get().enters_data => {
                if !clauses.references.iter().any(|reference| reference.is_new) || !self.walks.lock().take(1) {
                    return;
                }
                let mut stack = None;
                for new in clauses.references.iter().filter(|reference| reference.is_new) {
                    let stack = *stack.get_or_insert_with(|| Stack::of_this_thread(&self.runtime));
                    self.of_mappings.lock().insert((event.device, new.address), stack);
                }
            }
            EventKind::Unmapping { address } => _ = self.of_mappings.lock().remove(&(event.device, address)),
            _ => {}
        }
    }

    /// Empty unless the issue's place is where a mapping began, or the construct or call that this thread is in.
    pub fn of(&self, issue: &Issue) -> Stack {
        let kept = match issue {
            Issue::Discarded { region, .. } | Issue::NeverReleased { region, .. } => {
                self.of_mappings.lock().get(&(region.device, region.address)).copied()
            }
            _ => None,
        };
        let at = issue.key().at;
        let is_here = at != CallSite::UNKNOWN && at == CURRENT.get().at || matches!(issue, Issue::Refused { .. });
        kept.or_else(|| is_here.then(|| Stack::of_this_thread(&self.runtime))).unwrap_or_default()
    }

    /// If this is true in a forked child, the lock is never released.
    pub fn is_locked(&self) -> bool {
        self.of_mappings.is_locked() || self.walks.is_locked()
    }
}
