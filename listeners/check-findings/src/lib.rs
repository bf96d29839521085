//! What the checker finds. Each process of the program appends [`Record`]s, one JSON text a line, to the file that
//! [`VARIABLE`] names, and `omptarget check` reads them.

mod shared;

pub use shared::Shared;

use serde::{Deserialize, Serialize};
use std::{ops::Range, path::PathBuf};

pub const VARIABLE: &str = "LIBOMPTARGET_CHECK";

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// A process has offload code, and the checker is in it.
    Connected,
    /// A process has started a device.
    DeviceStarted,
    /// A process has done its first work on a device.
    WorkBegan { pid: u32, is_forked: bool },
    /// That process has exited, and the checks at exit are done.
    WorkEnded { pid: u32 },
    /// `count` more occurrences of a finding. `stack` leads to its directive or call, innermost first, or is empty.
    Found { finding: Finding, stack: Vec<Instruction>, count: u64 },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub place: Place,
    pub variable: Option<String>,
    pub message: String,
    /// Other places that matter, each with what happened there.
    pub notes: Vec<(Place, String)>,
    pub fix: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    Source {
        file: String,
        line: u32,
        column: u32,
    },
    /// A construct's call into the runtime.
    Directive(Instruction),
    /// A stack, innermost first. It is empty if nothing is known.
    Code(Vec<Instruction>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instruction {
    pub object: PathBuf,
    /// Where in the object its device image lies, for an instruction of that.
    pub image: Option<Range<u64>>,
    /// Relative to the load bias of the object or the image.
    pub address: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    UnmappedAccess,
    OutOfBounds,
    UseAfterFree,
    WrongDevice,
    UninitialisedRead,
    DataRace,
    KernelFailed,
    HostAccess,
    BadFree,
    BadCopy,
    BadHostMemory,
    ExtendedMapping,
    NotPresent,
    BadDevice,
    DiscardedResult,
    StaleData,
    StaleHostRead,
    UnwrittenResult,
    PossibleRace,
    NeverReleased,
    CompilerFault,
    /// Some checks do not apply to this program or device.
    FewerChecks,
    /// A check has run, but its budget ended it early.
    PartialChecks,
}

/// The gravest is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Kind {
    pub fn severity(self) -> Severity {
        match self {
            Self::DiscardedResult
            | Self::StaleData
            | Self::StaleHostRead
            | Self::UnwrittenResult
            | Self::PossibleRace
            | Self::NeverReleased
            | Self::CompilerFault => Severity::Warning,
            Self::FewerChecks | Self::PartialChecks => Severity::Note,
            _ => Severity::Error,
        }
    }
}
