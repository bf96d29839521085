//! Why a construct or a routine failed.

use crate::base::Name;
use omptarget_support::message;
use std::{fmt, ops::Range};

pub type Result<T> = std::result::Result<T, Error>;

/// Host bytes, as messages show them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span(pub Range<usize>);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x} ({} bytes)", self.0.start, self.0.len())
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Cause {
    #[error("device mapping required by 'present' {} modifier does not exist for host address {wanted}", if *.motion { "motion" } else { "map type" })]
    NotPresent { wanted: Span, motion: bool },
    #[error(
        "explicit extension not allowed: host address specified is {wanted}, but device allocation maps to host at {mapped}"
    )]
    Extension { wanted: Span, mapped: Span, mapped_name: Name, must_be_present: bool },
    #[error("cannot allocate {size} bytes on device {device}: {reason}")]
    OutOfMemory { device: i32, size: usize, reason: String },
    #[error("invalid device number {number}: {}", valid_devices(*.count))]
    BadDevice { number: i64, count: usize },
    #[error("no device can run this program: {0}")]
    NoDevice(String),
    #[error("invalid size: {size} bytes at host address {begin:#x}")]
    BadSize { begin: usize, size: i64 },
    #[error("invalid host pointer: {0} is not all in the program's memory")]
    BadHostMemory(Span),
    #[error("{address:#x} is not a live block of device {device}: {reason}")]
    BadFree { address: usize, device: i32, reason: String },
    #[error("{size} bytes at offset {offset} run past the end of the {block_size}-byte device block at {block:#x}")]
    PastBlock { block: usize, block_size: usize, offset: usize, size: usize },
    #[error("device address {0:#x} is in no live block: it has been freed")]
    FreedBlock(usize),
    #[error("{0}")]
    BadArgument(String),
    #[error("{0}")]
    BadImage(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("device {device} failed to {action}: {reason}")]
    Device { device: i32, action: &'static str, reason: String, fault_address: Option<usize> },
    #[error("kernel {kernel} failed on device {device}: {}{reason}", .action.map(|action| format!("it failed to {action}: ")).unwrap_or_default())]
    Kernel { kernel: String, device: i32, action: Option<&'static str>, reason: String, fault_address: Option<usize> },
    #[error(
        "{failure}; kernels in flight: {kernels}; run with LIBOMPTARGET_RUN_AHEAD=0 to find the construct that fails"
    )]
    LateFault { failure: String, kernels: String },
}

fn valid_devices(count: usize) -> String {
    match count {
        0 => "there is no device, and 0 is the host".into(),
        _ => format!("the devices are 0 to {}, and {count} is the host", count - 1),
    }
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: Cause,
    pub variable: Name,
}

/// Boxed, so that a `Result` on the fast path is one word.
#[derive(Debug, Clone)]
pub struct Error(pub Box<Failure>);

impl From<Cause> for Error {
    #[cold]
    fn from(cause: Cause) -> Self {
        cause.about(Name::default())
    }
}

impl Cause {
    #[cold]
    pub fn about(self, variable: Name) -> Error {
        Error(Box::new(Failure { cause: self, variable }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.cause)?;
        if let Cause::Extension { mapped_name, .. } = self.0.cause
            && let Some(name) = mapped_name.expression()
        {
            write!(f, ", mapped as '{name}'")?;
        }
        self.0.variable.expression().map_or(Ok(()), |name| write!(f, "; variable '{name}'"))
    }
}

impl Error {
    #[cold]
    pub fn bad_argument(text: impl fmt::Display) -> Self {
        Cause::BadArgument(text.to_string()).into()
    }

    /// Names the variable, unless one is named already.
    #[cold]
    pub fn about(mut self, variable: Name) -> Self {
        if self.0.variable == Name::default() {
            self.0.variable = variable;
        }
        self
    }

    /// The pool asks a device for more than the program did; the message gives the program's figure.
    #[cold]
    pub fn asking_for(mut self, wanted: usize) -> Self {
        if let Cause::OutOfMemory { size, .. } = &mut self.0.cause {
            *size = wanted;
        }
        self
    }
}

#[cold]
pub fn fatal(number: u32, text: impl fmt::Display) -> ! {
    message::print(format_args!("fatal error {number}"), text);
    // SAFETY: null stands for all streams. What the program has printed would otherwise be lost.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    std::process::abort()
}
