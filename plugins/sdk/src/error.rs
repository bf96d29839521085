//! A failure's cause, and the per-thread copy that `__tgt_rtl_last_error` hands to the core.

use omptarget_support::setting::BadSetting;
use once_cell::sync::Lazy;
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
        LAST_ERROR.set(&self.0.text);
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

/// A C string for each thread, which lasts until it sets the next. Unlike a Rust destructor, the key's leaves it usable
/// for programs that offload during a thread's exit.
pub(crate) struct ThreadText(Lazy<libc::pthread_key_t>);

impl ThreadText {
    const fn new() -> Self {
        Self(Lazy::new(|| {
            let mut key = libc::pthread_key_t::MAX;
            // SAFETY: `key` is a place for the result. If there is none left, every text is null.
            unsafe { libc::pthread_key_create(&mut key, Some(libc::free)) };
            key
        }))
    }

    pub(crate) fn set(&self, text: &str) {
        // SAFETY: `strndup` reads at most `text.len()` bytes, and the old pointer is null or came from it.
        unsafe {
            let (old, new) = (libc::pthread_getspecific(*self.0), libc::strndup(text.as_ptr().cast(), text.len()));
            libc::free(if libc::pthread_setspecific(*self.0, new.cast()) == 0 { old } else { new.cast() });
        }
    }

    pub(crate) fn get(&self) -> *const c_char {
        // SAFETY: it has no precondition.
        unsafe { libc::pthread_getspecific(*self.0).cast() }
    }
}

pub(crate) static LAST_ERROR: ThreadText = ThreadText::new();
pub(crate) static LAST_UID: ThreadText = ThreadText::new();

thread_local! {
    pub(crate) static LAST_FAULT: Cell<usize> = const { Cell::new(0) };
}
