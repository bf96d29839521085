//! Tells the listeners and the user that a construct or a routine has failed.

use crate::{
    base::{Cause, Error, fatal},
    device::run_ahead::LATE_FAULT,
    events::{self, Caller, Event},
};
use omptarget_support::message;

pub(super) const MANDATORY: &str = "failure of target construct while offloading is mandatory";

pub trait Report {
    /// For a routine, which then returns its failure value.
    fn report(&self, caller: Caller);

    /// For a construct. Running it on the host instead could use stale data, so the program ends.
    #[cold]
    fn abort(&self, caller: Caller) -> ! {
        self.report(caller);
        fatal(1, MANDATORY)
    }
}

impl Report for Error {
    #[cold]
    fn report(&self, caller: Caller) {
        events::emit(|| Event::Failed { caller, error: self });
        let is_map_rule = matches!(self.0.cause, Cause::NotPresent { .. } | Cause::Extension { .. });
        let kind = if is_map_rule { "message" } else { "error" };
        match (caller.routine, caller.site.current_location()) {
            (Some(routine), _) => message::print(kind, format_args!("{routine}: {self}")),
            (None, Some(place)) => message::print(kind, format_args!("{self}; at {place}")),
            (None, None) => {
                // Flang names variables even without -g.
                let hint = self.0.variable.declaration().map(|place| format!("; see {place}")).unwrap_or_default();
                let advice = "; compile with -g for source lines and variable names";
                let advice = if caller.site.has_debug_info() { "" } else { advice };
                message::print(kind, format_args!("{self}{hint}{advice}"))
            }
        }
        // It is not the routine's own failure, so the routine's result cannot tell it.
        if let Cause::LateFault { .. } = self.0.cause {
            fatal(1, LATE_FAULT)
        }
        if let Cause::Extension { wanted, must_be_present: true, .. } = &self.0.cause {
            message::print(kind, Cause::NotPresent { wanted: wanted.clone(), motion: false });
        }
    }
}
