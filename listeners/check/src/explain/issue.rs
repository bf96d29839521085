//! What has been found, before any name or place is looked up.

use crate::region::{Region, Spot};
use omptarget_listener::Name;
use omptarget_strict::Code;
use std::{
    mem::{self, Discriminant},
    ops::Range,
};

pub enum Issue {
    /// `argument` is the kernel's pointer to the target, if it has one that was not mapped.
    Kernel {
        at: Spot,
        access: Access,
        target: Target,
        argument: Name,
    },
    HostAccess {
        stack: Vec<usize>,
        address: usize,
        region: Option<Region>,
    },
    /// The runtime has refused a construct or a call, with this message.
    Refused {
        at: Spot,
        routine: &'static str,
        variable: Name,
        message: String,
        refusal: Refusal,
    },
    /// Without an offset, nothing was ever copied either way.
    Discarded {
        region: Region,
        offset: Option<usize>,
    },
    Overwritten {
        region: Region,
        at: Spot,
    },
    Stale {
        region: Region,
        offset: usize,
        at: Spot,
        last_copy: Option<Spot>,
    },
    NeverReleased {
        region: Region,
        entered_again: Option<Spot>,
    },
    FewerChecks {
        is_unified: bool,
    },
}

pub struct Access {
    pub address: usize,
    pub is_write: Option<bool>,
    pub code: Option<Code>,
}

/// What a kernel has touched.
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
}

/// How a kernel came by a host address.
pub enum Pointer {
    Argument { name: Name, is_literal: bool },
    Within { holder: Region, offset: usize },
}

/// The regions are those that the address in question is or was in.
pub enum Refusal {
    NotPresent(Option<Region>),
    Extension { wanted: Range<usize>, present: Range<usize>, mapped: Option<Region> },
    BadDevice,
    BadHostMemory(Option<Region>),
    BadFree { address: usize, region: Option<Region> },
    PastBlock(Option<Region>),
    FreedBlock(Option<Region>),
    BadCopy(Option<Region>),
    KernelFailed(String),
}

/// The same for the repeats of an issue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    issue: Discriminant<Issue>,
    target: Option<Discriminant<Target>>,
    refusal: Option<Discriminant<Refusal>>,
    at: Spot,
    names: [Name; 4],
}

impl Issue {
    pub fn key(&self) -> Key {
        let key = |at, names| Key { issue: mem::discriminant(self), target: None, refusal: None, at, names };
        match self {
            Self::Kernel { at, target, argument, .. } => {
                let names =
                    target.region().map_or(Default::default(), |r| [r.names[0], r.names[1], r.names[2], *argument]);
                Key { target: Some(mem::discriminant(target)), ..key(*at, names) }
            }
            Self::HostAccess { stack, .. } => key(Spot::Call(stack.first().copied().unwrap_or(0)), Default::default()),
            Self::Refused { at, variable, refusal, .. } => {
                Key { refusal: Some(mem::discriminant(refusal)), ..key(*at, [*variable; 4]) }
            }
            Self::Discarded { region, .. } | Self::NeverReleased { region, .. } => key(region.created, region.names),
            Self::Overwritten { region, at } | Self::Stale { region, at, .. } => key(*at, region.names),
            Self::FewerChecks { .. } => key(Spot::UNKNOWN, Default::default()),
        }
    }
}
