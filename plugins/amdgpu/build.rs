//! Generates the Rust declarations of `hsa.h`, with a structure that looks its functions up in ROCr.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let declarations = bindgen::builder().header("hsa.h").allowlist_file("hsa.h").clang_arg("-ffreestanding");
    let loaded = declarations.dynamic_library_name("Rocr").dynamic_link_require_all(true).wrap_unsafe_ops(true);
    let bindings = loaded.prepend_enum_name(false).derive_default(true).generate_comments(false).generate()?;
    println!("cargo::rerun-if-changed=hsa.h");
    Ok(bindings.write_to_file(std::env::var("OUT_DIR")? + "/bindings.rs")?)
}
