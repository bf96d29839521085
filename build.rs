//! Generates the Rust declarations of every C interface from `wrapper.h`.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let wrapper = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../wrapper.h");
    bindgen::builder()
        .header(wrapper.to_string_lossy())
        // Freestanding: the headers need no C library, so a cross build needs no sysroot.
        .clang_arg("-ffreestanding")
        .allowlist_file(".*/ffi/[^/]*\\.h")
        .ignore_functions()
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .generate_cstr(true)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
