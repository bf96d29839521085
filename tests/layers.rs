//! The core's layers, checked by reading its source.

use std::{collections::BTreeSet, fs, path::Path};

/// Each may use only those before it.
const LAYERS: [&str; 6] = ["base", "map", "events", "device", "exec", "abi"];
const VENDORS: [&str; 12] =
    ["nvidia", "cuda", "cubin", "ptx", "nvptx", "amd", "amdgpu", "amdgcn", "rocm", "hsa", "intel", "spirv"];

struct File {
    /// From `src/` on.
    path: String,
    layer: usize,
    /// How many `super`s lead from the file's module to the crate's root.
    depth: usize,
    /// Without the unit tests at its end.
    text: String,
}

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn files() -> Vec<File> {
    let mut folders: Vec<_> = LAYERS.iter().enumerate().map(|(layer, name)| (layer, format!("src/{name}"))).collect();
    let mut files = Vec::new();
    while let Some((layer, folder)) = folders.pop() {
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(&folder)).unwrap().map(Result::unwrap) {
            let path = format!("{folder}/{}", entry.file_name().to_str().unwrap());
            if entry.path().is_dir() {
                folders.push((layer, path));
            } else if path.ends_with(".rs") {
                let depth = path.matches('/').count() - usize::from(path.ends_with("/mod.rs"));
                let text = read(&path).split("#[cfg(test)]\nmod tests {").next().unwrap().into();
                files.push(File { path, layer, depth, text });
            }
        }
    }
    assert!(files.len() > 50, "found only {} files", files.len());
    files
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The top-level modules that the code names by a path from the crate's root.
fn modules_used(text: &str, depth: usize) -> Vec<String> {
    let code: String = text.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join(" ");
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut used = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            used.extend(words(path).next().map(String::from));
            continue;
        };
        let mut nesting = 0;
        let outermost = group.chars().map_while(|c| {
            nesting += i32::from(c == '{') - i32::from(c == '}');
            (nesting >= 0).then_some(if nesting == 0 { c } else { ' ' })
        });
        used.extend(outermost.collect::<String>().split(',').filter_map(|part| words(part).next()).map(String::from));
    }
    used
}

fn assert_none(breaches: impl Iterator<Item = String>) {
    let breaches: BTreeSet<String> = breaches.collect();
    assert!(breaches.is_empty(), "{breaches:#?}");
}

#[test]
fn paths_are_read_in_every_form() {
    let text = "use crate::{abi::{a, b}, exec};\n// crate::map\nfn f() { crate::base::g(); super::super::device::h() }";
    assert_eq!(modules_used(text, 2), ["abi", "exec", "base", "device"]);
}

#[test]
fn a_layer_uses_only_those_below_it() {
    assert_none(files().iter().flat_map(|file| {
        let used = modules_used(&file.text, file.depth).into_iter();
        let upper = used.filter(|module| LAYERS[file.layer + 1..].contains(&module.as_str()));
        upper.map(|module| format!("{} uses {module}", file.path))
    }));
}

#[test]
fn the_compilers_layouts_and_flag_bits_end_at_abi() {
    let plugin_interface = read("ffi/omptarget_plugin.h");
    let allowed: BTreeSet<&str> = words(&plugin_interface).collect();
    let headers = ["ffi/omptarget.h", "ffi/SourceInfo.h", "ffi/ompt.h"].map(read);
    let types = headers.iter().flat_map(|header| words(header.split("---- Entry points").next().unwrap()));
    let prefixes = ["__tgt_", "TGT_", "kmp_", "ompt_", "OMPT_", "ident_t", "map_name_t"];
    let names: BTreeSet<&str> = types
        .filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)) && !allowed.contains(name))
        .collect();
    assert!(["ident_t", "TGT_MAP_TO", "__tgt_kernel_arguments"].iter().all(|name| names.contains(name)));
    assert_none(files().iter().filter(|file| LAYERS[file.layer] != "abi").flat_map(|file| {
        words(&file.text).filter(|word| names.contains(word)).map(|name| format!("{} names {name}", file.path))
    }));
}

/// The decoder of images must recognise what each compiler target emits. Nothing else knows a vendor.
#[test]
fn the_core_names_no_vendor() {
    assert_none(files().iter().filter(|file| file.path != "src/abi/decode/image.rs").flat_map(|file| {
        let parts = words(&file.text).flat_map(|word| word.split('_')).map(str::to_lowercase);
        parts.filter(|part| VENDORS.contains(&part.as_str())).map(|vendor| format!("{} names {vendor}", file.path))
    }));
}
