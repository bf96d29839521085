//! A failure's cause, and the per-thread copy that `__tgt_rtl_last_error` hands to the core.

use omptarget_support::setting::BadSetting;
use std::{cell::Cell, ffi::c_char, fmt};

pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed, in words for the user. The core adds the device, the variable and the source line.
#[derive(Debug, Clone)]
pub struct Error(Box<Cause>);

#[derive(Debug, Clone)]
struct Cause {
    text: String,
    fault_address: usize,
}

impl Error {
    #[cold]
    pub fn new(text: impl fmt::Display) -> Self {
        Self::fault(text, 0)
    }

    /// A kernel touched `address`; the core names the nearest mapping.
    #[cold]
    pub fn fault(text: impl fmt::Display, address: usize) -> Self {
        Self(Box::new(Cause { text: text.to_string(), fault_address: address }))
    }

    pub(crate) fn unsupported(what: &str) -> Self {
        Self::new(format_args!("the plugin has no {what}"))
    }

    #[cold]
    pub(crate) fn remember(self) {
        LAST_ERROR.with(|last| last.set(&self.0.text));
        LAST_FAULT.set(self.0.fault_address);
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl std::error::Error for Error {}

impl From<BadSetting> for Error {
    fn from(setting: BadSetting) -> Self {
        Self::new(setting)
    }
}

/// A C string that lasts until the thread sets the next. It has no destructor, as programs offload during thread exit.
pub(crate) struct ThreadText(Cell<*mut c_char>);

impl ThreadText {
    pub(crate) fn set(&self, text: &str) {
        // SAFETY: `strndup` reads at most `text.len()` bytes, and the old pointer is null or came from it.
        unsafe { libc::free(self.0.replace(libc::strndup(text.as_ptr().cast(), text.len())).cast()) }
    }

    pub(crate) fn get(&self) -> *const c_char {
        self.0.get()
    }
}

thread_local! {
    pub(crate) static LAST_ERROR: ThreadText = const { ThreadText(Cell::new(std::ptr::null_mut())) };
    pub(crate) static LAST_UID: ThreadText = const { ThreadText(Cell::new(std::ptr::null_mut())) };
    pub(crate) static LAST_FAULT: Cell<usize> = const { Cell::new(0) };
}
