//! Plugins: finding and opening them, and calling them with a fallback for each optional function.

mod discovery;
mod driver;
mod interop;
mod loader;
mod rpc;

pub use discovery::{Kind, Properties};
pub use driver::{Driver, Queue};
pub use interop::Handles;
pub use loader::{Candidate, Plugin, candidates, loaded};
pub use rpc::register_rpc_callback;

/// The loader has refused plugins that lack one.
#[inline]
fn required<F>(function: Option<F>) -> F {
    function.expect("a required function")
}
