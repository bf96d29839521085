//! Where in the program some work was asked for.

use crate::{Caller, Runtime, Site};
use omptarget_support::lock::Lock;
use std::collections::BTreeMap;

/// A place in the program, not yet looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Spot {
    /// A construct that tells its place.
    Construct(Site),
    /// An address in the call of a construct that tells none. With `-g`, the calls of Flang's kernels have lines.
    Directive(usize),
    /// An address in the call of a routine.
    Call(usize),
}

impl Spot {
    pub const UNKNOWN: Self = Self::Construct(Site(0));
}

/// Remembers which sites tell their place.
#[derive(Default)]
pub struct Spots(Lock<BTreeMap<Site, bool>>);

impl Spots {
    /// For the event that this thread is hearing. It may take the loader's lock, and microseconds to walk the stack.
    pub fn of(&self, caller: &Caller, runtime: &Runtime) -> Spot {
        let known = self.0.lock().get(&caller.site).copied();
        let has_location = known.unwrap_or_else(|| {
            let has_location = runtime.location(caller.site).is_some();
            self.0.lock().insert(caller.site, has_location);
            has_location
        });
        if has_location {
            return Spot::Construct(caller.site);
        }
        // A return address lies after its call, perhaps on the next line.
        match (runtime.find_return_address)().checked_sub(1) {
            Some(call) if caller.is_construct() => Spot::Directive(call),
            Some(call) => Spot::Call(call),
            None => Spot::UNKNOWN,
        }
    }

    /// A library has gone, and another may take its addresses.
    pub fn forget_addresses(&self) {
        self.0.lock().clear();
    }

    /// In a forked child, such a one can never be used again.
    pub fn is_locked(&self) -> bool {
        self.0.try_lock().is_none()
    }
}
