//! Generates the Rust declarations of every C interface from `wrapper.h`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let wrapper = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../wrapper.h");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Freestanding: the headers need no C library, so a cross build needs no sysroot.
    let builder = || bindgen::builder().header(wrapper.to_string_lossy()).clang_arg("-ffreestanding");
    builder()
        .allowlist_file(".*/ffi/[^/]*\\.h")
        .ignore_functions()
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .generate_cstr(true)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(out.join("bindings.rs"))?;
    let entry_points = builder()
        .clang_arg("-DTGT_DECLARE_ENTRY_POINTS")
        .allowlist_file(".*/ffi/omptarget\\.h")
        .with_codegen_config(bindgen::CodegenConfig::FUNCTIONS)
        .generate_comments(false)
        .generate()?;
    fs::write(out.join("entry_points.rs"), signature_checks(&entry_points.to_string()).ok_or("no entry point")?)?;
    Ok(())
}

/// Turns each `pub fn NAME(PARAMETERS) -> RESULT;` into a constant of that function type, whose value is `NAME`.
fn signature_checks(declarations: &str) -> Option<String> {
    let check = |declaration: &str| {
        let (name, signature) = declaration.split_once(';')?.0.split_once('(')?;
        Some(format!("const _: unsafe extern \"C\" fn({signature} = {name};\n"))
    };
    let checks: String = declarations.split_once("pub fn ")?.1.split("pub fn ").map(check).collect::<Option<_>>()?;
    Some(format!(
        "/// Compiles only where each entry point of `omptarget.h` is in scope with the header's signature.\n\
         #[macro_export]\nmacro_rules! check_entry_points {{ () => {{ use $crate::*;\n{checks} }} }}\n"
    ))
}
