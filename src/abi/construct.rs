//! Takes a construct from its entry point to `exec`: finds its device, and chooses how its items are read.

use super::{
    decode::{Clauses, MOST_IN_PLACE, RawClauses},
    device_clause, nowait,
};
use crate::{
    base::{Error, Site},
    device::{Device, Target},
    events::{self, Caller, ConstructKind},
    exec::{Launch, Report, Work, Workspace, routines},
};

/// A thread does not keep lists that have grown past this many items.
const MOST_KEPT_ITEMS: usize = 1 << 16;

/// `None` if the program is to run the construct on the host.
#[inline(always)]
pub fn device_for(caller: Caller, clause: i64) -> Option<&'static Device> {
    device_clause::ready(clause).or_else(|| prepare_device(caller.site, caller.nowait, clause))
}

#[cold]
fn prepare_device(site: Site, nowait: bool, clause: i64) -> Option<&'static Device> {
    match device_clause::resolve(clause) {
        Ok(Target::Device(device)) => Some(device),
        Ok(Target::Host) => None,
        Err(error) => abort(error, site, nowait),
    }
}

/// It takes no `Caller`, which an entry point would then build for each construct.
#[cold]
pub fn abort(error: Error, site: Site, nowait: bool) -> ! {
    error.abort(Caller { site, routine: None, nowait })
}

/// Aborts on failure.
///
/// # Safety
/// The clauses and the work are what a compiler has passed.
#[inline(always)]
pub unsafe fn run(caller: Caller, device: &'static Device, work: Work<impl Launch>, raw: &RawClauses) {
    Workspace::with(
        caller,
        #[inline(always)]
        |workspace| {
            // SAFETY: the arrays are a compiler's, and outlive this call.
            let simple = unsafe { raw.as_simple(work.kind(), caller.site) }
                .filter(|_| !events::is_active() && !device.tracker().is_complete());
            if !simple.is_some_and(
                #[inline(always)]
                |simple| workspace.run::<false>(device, &work, simple.items(&mut [0; MOST_IN_PLACE])),
            ) {
                // SAFETY: as above.
                unsafe { run_decoded(workspace, device, &work.decoded(), raw, false) }
            }
        },
    )
}

/// With `may_move` the construct may finish later, on another thread.
///
/// # Safety
/// As for `run`.
#[inline(never)]
pub unsafe fn run_decoded(
    workspace: &mut Workspace,
    device: &'static Device,
    work: &Work,
    raw: &RawClauses,
    may_move: bool,
) {
    let (caller, kind) = (workspace.caller, work.kind());
    let kept = workspace.decoder_state.take().and_then(|state| state.downcast().ok());
    let mut clauses: Box<Clauses> = kept.unwrap_or_default();
    // SAFETY: the arrays are a compiler's.
    unsafe { raw.decode(kind, caller.site, &mut clauses) }.unwrap_or_else(|error| error.abort(caller));
    if may_move {
        nowait::run(workspace, device, work, &mut clauses);
    } else {
        run_list(workspace, device, work, &mut clauses);
    }
    if kind == ConstructKind::EnterData && (!caller.nowait || clauses.asks_for_addresses()) {
        if clauses.asks_for_addresses() {
            routines::expose_returned(device, &clauses.items, &workspace.plan);
        }
        // SAFETY: the clauses are these arrays', and this thread has just entered them with the plan.
        unsafe { raw.open_region(&clauses, &workspace.plan) };
    }
    match clauses.items.capacity() {
        ..=MOST_KEPT_ITEMS => workspace.decoder_state = Some(clauses),
        _ => workspace.shrink(),
    }
}

/// A list can enclose its overlapping items, so it is always carried out.
#[inline(never)]
pub(super) fn run_list(workspace: &mut Workspace, device: &'static Device, work: &Work, clauses: &mut Clauses) {
    match (device.tracker().is_complete(), events::is_active()) {
        (false, false) => workspace.run::<false>(device, work, clauses.as_items()),
        (false, true) => workspace.run::<true>(device, work, clauses.as_items()),
        (true, false) => workspace.run_ahead::<false>(device, work, clauses.as_items()),
        (true, true) => workspace.run_ahead::<true>(device, work, clauses.as_items()),
    };
}
