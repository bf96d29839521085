//! The C symbols of the CPU plugin. They stay out of `omptarget-cpu`, so that other plugins can build on that crate.

omptarget_sdk::export_plugin!(omptarget_cpu::Cpus, machines: [omptarget_cpu::ELF_MACHINE], groups: [fill, interop]);

// The standard library's unwinder would otherwise make every program load libgcc_s.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
