//! The OpenMP offload runtime.
