//! Builds the entry points that Rust cannot define.

fn main() {
    const SOURCE: &str = "src/runtime/entries.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    // At -O3 the loops over a handful of arguments are vectorised, which makes them slower.
    cc::Build::new().file(SOURCE).opt_level(2).warnings_into_errors(true).compile("entries");
}
