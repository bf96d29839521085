//! Generates the Rust declarations of `level_zero.h`, with a structure that looks its functions up in the loader.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    bindgen::builder()
        .header("level_zero.h")
        .clang_arg("-ffreestanding")
        .allowlist_file("level_zero.h")
        .dynamic_library_name("Loader")
        .dynamic_link_require_all(true)
        .wrap_unsafe_ops(true)
        .new_type_alias("ze_.*_handle_t")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
