//! cuda-driver-sys asks the linker for libcuda. The plugin takes only constants from it and opens the driver at run
//! time, so an empty linker script of that name lets it build without a CUDA toolkit.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = env::var("OUT_DIR")?;
    fs::write(Path::new(&folder).join("libcuda.so"), "/* Nothing to link. */\n")?;
    println!("cargo::rustc-link-search=native={folder}");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
