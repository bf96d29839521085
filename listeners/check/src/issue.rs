//! A finding whose names and locations have not been looked up yet.

use crate::{
    region::{Names, Region},
    tracker::StaleRead,
    unwritten::Unwritten,
};
use omptarget_listener::{CallSite, CompilerFault, Name};
use omptarget_strict::{CodeLocation, Limits, Race, Violation};
use std::mem::{self, Discriminant};

pub enum Issue {
    /// `argument` is the kernel's pointer to the target, if it has one that was not mapped. There is no `at` if the
    /// access was found after its launch.
    Kernel {
        at: Option<CallSite>,
        access: Access,
        target: Target,
        argument: Name,
    },
    /// `stack` has an address in each frame's instruction, innermost first.
    HostAccess {
        stack: Vec<usize>,
        address: usize,
        region: Option<Region>,
    },
    /// The runtime has refused a construct or a call, with this message.
    Refused {
        at: CallSite,
        routine: &'static str,
        variable: Name,
        message: String,
        refusal: Refusal,
    },
    /// Without an offset, nothing was ever copied either way.
    Discarded {
        region: Region,
        offset: Option<usize>,
        /// Something else has been copied back since its last kernel, so it may be a work array.
        has_other_result: bool,
    },
    Overwritten {
        region: Region,
        at: CallSite,
    },
    Stale {
        region: Region,
        offset: usize,
        at: CallSite,
        last_copy: Option<CallSite>,
    },
    /// `at` is the entry that nothing has undone.
    NeverReleased {
        region: Region,
        at: CallSite,
        entered_again: Option<CallSite>,
        /// A kernel may have changed it since it was last copied.
        may_hold_result: bool,
    },
    Miscompiled {
        at: CallSite,
        fault: CompilerFault,
        variable: Name,
    },
    /// `stack` is as for `HostAccess`.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    StaleHostRead {
        stack: Vec<usize>,
        read: StaleRead,
    },
    Race(Box<Raced>),
    /// A copy to the host has brought bytes that nothing has written.
    UnwrittenResult {
        region: Region,
        at: CallSite,
        unwritten: Unwritten,
    },
    Limited(Limit),
}

pub struct Raced {
    pub at: CallSite,
    pub violation: Violation,
    pub race: Race,
    pub region: Option<Region>,
    pub argument: Name,
    /// The variable, as the statement that writes it has it.
    pub target: Option<String>,
    pub is_one_line: bool,
    /// A `reduction` clause writes it, but on too narrow a construct.
    pub is_reduction: bool,
    pub is_certain: bool,
}

/// Why less than everything has been checked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Limit {
    UnifiedMemory,
    OtherDevice,
    /// It has one flag.
    Device(Limits),
    Comparisons,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    HostWatch,
    NoHostWatch,
    RaceWithoutSource,
}

pub struct Access {
    pub address: usize,
    pub is_write: Option<bool>,
    pub code: Option<CodeLocation>,
}

/// The memory that a kernel has accessed.
pub enum Target {
    Outside(Region),
    Unwritten(Region),
    Released(Region),
    OtherDevice(Region),
    /// `mapping` has or had a copy of the bytes.
    Host {
        pointer: Option<Pointer>,
        mapping: Option<Region>,
        is_null: bool,
    },
    Wild,
}

impl Target {
    pub fn region(&self) -> Option<&Region> {
        match self {
            Self::Outside(region) | Self::Unwritten(region) | Self::Released(region) | Self::OtherDevice(region) => {
                Some(region)
            }
            Self::Host { .. } | Self::Wild => None,
        }
    }

    /// Where to report an access by `kernel`, which may not be known.
    pub fn call_site(&self, kernel: Option<CallSite>) -> CallSite {
        kernel.or(self.region().map(|region| region.last_kernel.unwrap_or(region.created))).unwrap_or(CallSite::UNKNOWN)
    }
}

/// Where a kernel got a host address from.
pub enum Pointer {
    Argument { name: Name, is_literal: bool },
    Within { owner: Region, offset: usize },
}

/// The regions are those that the address in question is or was in.
pub enum Refusal {
    NotPresent(Option<Region>),
    Extension {
        wanted_bytes: usize,
        present_bytes: usize,
        mapped: Option<Region>,
    },
    BadDevice,
    BadHostMemory(Option<Region>),
    /// The device has found that a copy cannot read or write its host side.
    BadHostSide {
        is_destination: bool,
    },
    BadFree {
        address: usize,
        region: Option<Region>,
    },
    PastBlock(Option<Region>),
    FreedBlock(Option<Region>),
    BadCopy(Option<Region>),
    KernelFailed(String),
}

/// Equal for all repeats of an issue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    issue: Discriminant<Issue>,
    target: Option<Discriminant<Target>>,
    refusal: Option<Discriminant<Refusal>>,
    pub at: CallSite,
    names: Names,
    argument: Name,
    limit: Option<Limit>,
    /// For a variable that has no region.
    code: Option<CodeLocation>,
}

impl Issue {
    pub fn key(&self) -> Key {
        let issue = mem::discriminant(self);
        let key = |at, names| Key {
            issue,
            target: None,
            refusal: None,
            at,
            names,
            argument: Name::default(),
            limit: None,
            code: None,
        };
        match self {
            Self::Kernel { at, target, argument, .. } => {
                let names = target.region().map(|region| region.names).unwrap_or_default();
                Key {
                    target: Some(mem::discriminant(target)),
                    argument: *argument,
                    ..key(target.call_site(*at), names)
                }
            }
            Self::HostAccess { stack, .. } => {
                key(CallSite::Call(stack.first().copied().unwrap_or(0)), Names::default())
            }
            Self::Refused { at, variable, refusal, .. } => {
                Key { refusal: Some(mem::discriminant(refusal)), argument: *variable, ..key(*at, Names::default()) }
            }
            Self::Discarded { region, .. } => key(region.created, region.names),
            Self::Overwritten { region, at }
            | Self::Stale { region, at, .. }
            | Self::NeverReleased { region, at, .. }
            | Self::UnwrittenResult { region, at, .. } => key(*at, region.names),
            Self::Miscompiled { at, variable, .. } => Key { argument: *variable, ..key(*at, Names::default()) },
            // The innermost frames may be the C library's, whichever line has called it.
            Self::StaleHostRead { stack, read } => {
                key(CallSite::Call(stack.iter().take(4).fold(0, |all, code| all ^ code)), read.region.names)
            }
            Self::Race(raced) => match raced.region {
                Some(region) => Key { argument: raced.argument, ..key(raced.at, region.names) },
                None => Key { code: raced.violation.code, ..key(raced.at, Names::default()) },
            },
            Self::Limited(limit) => Key { limit: Some(*limit), ..key(CallSite::UNKNOWN, Names::default()) },
        }
    }
}
