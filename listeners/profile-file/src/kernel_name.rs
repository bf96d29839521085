//! What a kernel's symbol says of its source.

use cpp_demangle::{DemangleOptions, Symbol};

/// The function's symbol and the line. Compilers name a region `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`, and
/// perhaps add a count.
pub fn origin(kernel: &str) -> Option<(&str, u32)> {
    let after_file = kernel.strip_prefix("__omp_offloading_")?.trim_start_matches('_').splitn(3, '_').nth(2)?;
    let (function, rest) = after_file.rsplit_once("_l")?;
    Some((function, rest.split('_').next()?.parse().ok()?))
}

/// A function's name as the source has it.
pub fn demangled(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    // Without the prefix, `f` would be read as the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    let name = parsed.and_then(|symbol| symbol.demangle_with_options(&options).ok());
    name.unwrap_or_else(|| omptarget_symbols::fortran_procedure(symbol).into())
}

/// As `function:line`.
pub fn readable(kernel: &str) -> String {
    origin(kernel).map_or_else(|| demangled(kernel), |(function, line)| format!("{}:{line}", demangled(function)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_reads_as_its_source() {
        for (kernel, name) in [
            ("__omp_offloading_fe00_5383_f_l14", "f:14"),
            ("__omp_offloading_1_2__QMheatPstep_l7_3", "step:7"),
            ("__omp_offloading_1_2__ZN6StreamIdE5triadEv_l120", "Stream<double>::triad:120"),
            ("_Z5saxpyifPf", "saxpy"),
        ] {
            assert_eq!(readable(kernel), name);
        }
    }
}
