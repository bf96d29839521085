//! What has been found, before any name or place is looked up.

use crate::region::{Names, Region};
use omptarget_listener::{CompilerFault, Name, Spot};
use omptarget_strict::Code;
use std::mem::{self, Discriminant};

pub enum Issue {
    /// `argument` is the kernel's pointer to the target, if it has one that was not mapped. There is no `at` if the
    /// access came to light after its launch.
    Kernel {
        at: Option<Spot>,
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
    Miscompiled {
        at: Spot,
        fault: CompilerFault,
        variable: Name,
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

    /// Where to report an access by `kernel`, which may not be known.
    pub fn spot(&self, kernel: Option<Spot>) -> Spot {
        kernel.or(self.region().map(|region| region.last_kernel.unwrap_or(region.created))).unwrap_or(Spot::UNKNOWN)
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

/// The same for the repeats of an issue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    issue: Discriminant<Issue>,
    target: Option<Discriminant<Target>>,
    refusal: Option<Discriminant<Refusal>>,
    at: Spot,
    names: Names,
    argument: Name,
}

impl Issue {
    pub fn key(&self) -> Key {
        let issue = mem::discriminant(self);
        let key = |at, names| Key { issue, target: None, refusal: None, at, names, argument: Name::default() };
        match self {
            Self::Kernel { at, target, argument, .. } => {
                let names = target.region().map(|region| region.names).unwrap_or_default();
                Key { target: Some(mem::discriminant(target)), argument: *argument, ..key(target.spot(*at), names) }
            }
            Self::HostAccess { stack, .. } => key(Spot::Call(stack.first().copied().unwrap_or(0)), Names::default()),
            Self::Refused { at, variable, refusal, .. } => {
                Key { refusal: Some(mem::discriminant(refusal)), argument: *variable, ..key(*at, Names::default()) }
            }
            Self::Discarded { region, .. } | Self::NeverReleased { region, .. } => key(region.created, region.names),
            Self::Overwritten { region, at } | Self::Stale { region, at, .. } => key(*at, region.names),
            Self::Miscompiled { at, variable, .. } => Key { argument: *variable, ..key(*at, Names::default()) },
            Self::FewerChecks { .. } => key(Spot::UNKNOWN, Names::default()),
        }
    }
}
