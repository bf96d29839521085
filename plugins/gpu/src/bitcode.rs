//! LLVM bitcode, which `-fopenmp-target-jit` embeds. A plugin takes such an image only to refuse it by name.

use omptarget_sdk::Error;
use std::fmt::Display;

pub fn is_for(image: &[u8], triple: &str) -> bool {
    image.starts_with(b"BC\xc0\xde") && image.windows(triple.len()).any(|window| window == triple.as_bytes())
}

pub fn refusal(architecture: impl Display) -> Error {
    Error::new(format_args!(
        "the program has only LLVM bitcode for the GPU, which this runtime cannot compile: build it with \
         --offload-arch={architecture} and without -fopenmp-target-jit"
    ))
}
