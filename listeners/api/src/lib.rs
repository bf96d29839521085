//! The interface between the runtime and a listener, which is a library named `libomptarget.listener.NAME.so` beside
//! it.
//!
//! It is not public: a listener is built with the runtime, which refuses a listener of another version.

mod call_site;
mod event;
mod runtime;

pub use call_site::{CallSite, CallSites};
pub use event::*;
pub use runtime::*;

use std::{marker::PhantomData, ops::Deref, slice, str};

/// Gets each event on the thread that does the work, under none of the runtime's locks.
pub trait Listener: Sized + Sync + 'static {
    /// Runs once, usually before `main`. A listener that gives `None` must print the reason. It gets no events.
    fn start(runtime: &'static Runtime) -> Option<Self>;

    fn on_event(&'static self, event: &Event<'_>);
}

pub type Callback = extern "C" fn(&Event<'_>);
pub type Connect = extern "C" fn(&'static Runtime) -> Option<Callback>;

/// The name of a listener's `Connect` function.
#[macro_export]
macro_rules! connect_symbol {
    () => {
        concat!("omptarget_listener_", env!("CARGO_PKG_VERSION_MAJOR"), "_", env!("CARGO_PKG_VERSION_MINOR"))
    };
}

/// Makes a cdylib a listener.
#[macro_export]
macro_rules! export_listener {
    ($listener:ty) => {
        const _: $crate::Connect = {
            static LISTENER: ::std::sync::OnceLock<$listener> = ::std::sync::OnceLock::new();

            extern "C" fn on_event(event: &$crate::Event<'_>) {
                if let Some(listener) = LISTENER.get() {
                    $crate::Listener::on_event(listener, event);
                }
            }

            #[unsafe(export_name = $crate::connect_symbol!())]
            extern "C" fn connect(runtime: &'static $crate::Runtime) -> Option<$crate::Callback> {
                LISTENER.set(<$listener as $crate::Listener>::start(runtime)?).ok()?;
                Some(on_event)
            }
            connect
        };
    };
}

/// A slice with a fixed layout.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct List<'a, T> {
    start: *const T,
    count: usize,
    lifetime: PhantomData<&'a [T]>,
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    fn from(slice: &'a [T]) -> Self {
        Self { start: slice.as_ptr(), count: slice.len(), lifetime: PhantomData }
    }
}

impl<T> Deref for List<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `from` took the pointer and the count from a slice, which the lifetime keeps borrowed.
        unsafe { slice::from_raw_parts(self.start, self.count) }
    }
}

/// A `&str` with a fixed layout.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Text<'a>(List<'a, u8>);

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.as_bytes().into())
    }
}

impl<'a> Text<'a> {
    pub fn as_str(self) -> &'a str {
        // SAFETY: `from` took the pointer and the count from a `&'a str`.
        unsafe { str::from_utf8_unchecked(slice::from_raw_parts(self.0.start, self.0.count)) }
    }
}
