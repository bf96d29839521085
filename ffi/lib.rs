//! The C headers in this folder, as bindgen sees them. The headers hold the documentation.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "the names are C's")]
#![allow(clippy::type_complexity, reason = "the signatures are C's")]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
