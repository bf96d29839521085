//! Where the program called the runtime.

use crate::{Caller, Runtime, Site};
use omptarget_support::lock::Lock;
use std::collections::BTreeMap;

/// A call site whose file and line have not been looked up yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallSite {
    /// A construct that passes its source location.
    Construct(Site),
    /// An address in the call of a construct that passes no location. With `-g`, the calls of Flang's kernels have
    /// lines.
    Directive(usize),
    /// An address in the call of a routine.
    Call(usize),
}

impl CallSite {
    pub const UNKNOWN: Self = Self::Construct(Site(0));
}

/// Caches which sites have a source location.
#[derive(Default)]
pub struct CallSites(Lock<BTreeMap<Site, bool>>);

impl CallSites {
    /// The call site of the event that this thread is handling. It may take the loader's lock, and microseconds to walk
    /// the stack.
    pub fn of(&self, caller: &Caller, runtime: &Runtime) -> CallSite {
        let known = self.0.lock().get(&caller.site).copied();
        let has_location = known.unwrap_or_else(|| {
            let has_location = runtime.location(caller.site).is_some();
            self.0.lock().insert(caller.site, has_location);
            has_location
        });
        if has_location {
            return CallSite::Construct(caller.site);
        }
        // A return address lies after its call, perhaps on the next line.
        match (runtime.find_return_address)().checked_sub(1) {
            Some(call) if caller.is_construct() => CallSite::Directive(call),
            Some(call) => CallSite::Call(call),
            None => CallSite::UNKNOWN,
        }
    }

    /// A library has gone, and another may take its addresses.
    pub fn forget_addresses(&self) {
        self.0.lock().clear();
    }

    /// If this is true in a forked child, the lock is never released.
    pub fn is_locked(&self) -> bool {
        self.0.try_lock().is_none()
    }
}
