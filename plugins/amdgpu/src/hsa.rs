//! ROCr, AMD's HSA runtime: opening it and calling it.

#[allow(nonstandard_style, dead_code, clippy::all, clippy::restriction, reason = "generated from C")]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub(crate) use bindings::*;
use omptarget_gpu::{process, words};
use omptarget_sdk::{Error, Result, support::setting};
use once_cell::sync::OnceCell;
use std::{
    ffi::{CStr, c_void},
    fmt,
    path::Path,
    ptr,
};

const LIBRARY: &str = "libhsa-runtime64.so.1";

static ROCR: OnceCell<Rocr> = OnceCell::new();

pub(crate) type Outcome<T = ()> = std::result::Result<T, Failure>;

/// Calls ROCr, and gives an [`Outcome`].
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::hsa::Failure::check(stringify!($name), $crate::hsa::rocr().$name($($argument),*))
    };
}
pub(crate) use call;

/// The same for a function whose last parameter receives its result.
macro_rules! query {
    ($name:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        $crate::hsa::call!($name($($argument,)* &mut result)).map(|()| result)
    }};
}
pub(crate) use query;

/// The same for an attribute of the given type, which ROCr takes as `void *`.
macro_rules! attribute {
    ($type:ty, $name:ident($($argument:expr),*)) => {{
        let mut result: $type = std::mem::zeroed();
        $crate::hsa::call!($name($($argument,)* (&raw mut result).cast())).map(|()| result)
    }};
}
pub(crate) use attribute;

/// Collects what one of ROCr's `iterate` functions visits.
macro_rules! list {
    ($type:ty, $name:ident($($argument:expr),*)) => {{
        let mut items = Vec::<$type>::new();
        $crate::hsa::call!($name($($argument,)* Some($crate::hsa::push::<$type>), (&raw mut items).cast())).map(|()| items)
    }};
}
pub(crate) use list;

/// # Safety
/// `items` points at a `Vec<T>` that nothing else uses meanwhile.
pub(crate) unsafe extern "C" fn push<T>(item: T, items: *mut c_void) -> hsa_status_t {
    // SAFETY: `list!` passes its own vector of this type.
    unsafe { &mut *items.cast::<Vec<T>>() }.push(item);
    HSA_STATUS_SUCCESS
}

#[inline]
pub(crate) fn rocr() -> &'static Rocr {
    ROCR.get().expect("discovery opens ROCr before any other call")
}

/// ROCm's packages do not always put their folder on the loader's path.
fn open() -> Result<Rocr> {
    let folder = Path::new(&setting::text("ROCM_PATH").unwrap_or("/opt/rocm".into())).join("lib");
    // SAFETY: the library of this name is ROCr, whose functions are as the header declares them.
    let open = |path: &Path| unsafe { Rocr::new(path) };
    let installed = folder.join(LIBRARY);
    open(LIBRARY.as_ref()).or_else(|error| if installed.exists() { open(&installed) } else { Err(error) }).map_err(
        |error| {
            let cause = words::cannot_open("ROCm's HSA runtime", &error);
            Error::new(format_args!(
                "{cause}. It is looked for on the loader's path, then in {} (ROCM_PATH)",
                folder.display()
            ))
        },
    )
}

/// Opens and starts ROCr. It is never shut down, since exit handlers and HIP may still use it.
pub(crate) fn start() -> Result<()> {
    ROCR.get_or_try_init(open)?;
    // SAFETY: the call takes no argument.
    unsafe { call!(hsa_init()) }.map_err(|failure| {
        Error::new(format_args!("{failure}. It needs the amdgpu driver, and leave to open /dev/kfd and /dev/dri"))
    })?;
    process::watch();
    Ok(())
}

#[inline]
pub(crate) fn refuse_if_forked() -> Result<()> {
    process::refuse_if_forked("ROCm")
}

/// The text in a buffer that ROCr has filled. It need not end in a zero.
pub(crate) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// ROCr's words for a status, which begin with its name.
pub(crate) fn describe(status: hsa_status_t) -> String {
    let mut text = ptr::null();
    // SAFETY: the call stores a static C string, which is read only if it succeeds.
    match unsafe { call!(hsa_status_string(status, &mut text)).map(|()| CStr::from_ptr(text)) } {
        Ok(text) => text.to_string_lossy().trim_end_matches('.').into(),
        Err(_) => format!("HSA status {status:#x}"),
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Failure {
    function: &'static str,
    pub(crate) status: hsa_status_t,
}

impl Failure {
    #[inline]
    pub(crate) fn check(function: &'static str, status: hsa_status_t) -> Outcome {
        if status == HSA_STATUS_SUCCESS { Ok(()) } else { Err(Self { function, status }) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with {}", self.function, describe(self.status))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure)
    }
}
