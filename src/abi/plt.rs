//! Changes which functions a loaded object calls: through its procedure linkage table, or as its destructors.

use object::{NativeEndian, elf};
use omptarget_support::objects::{self, Object};
use std::{
    ffi::{CStr, c_char},
    slice,
};

const ENDIAN: NativeEndian = NativeEndian {};

fn dynamic_value(object: &Object<'_>, tag: elf::DynamicTag) -> Option<usize> {
    let dynamic = object.segment_of_type(libc::PT_DYNAMIC)?;
    let count = dynamic.len() / size_of::<elf::Dyn64<NativeEndian>>();
    // SAFETY: the loader has read this segment as such entries.
    let entries = unsafe { slice::from_raw_parts(dynamic.start as *const elf::Dyn64<NativeEndian>, count) };
    entries.iter().find(|entry| entry.d_tag.get(ENDIAN) == tag).map(|entry| entry.d_val.get(ENDIAN) as usize)
}

/// Keeps the destructors of the library at `address` from running. Call it only at exit.
pub fn skip_destructors(address: usize) {
    extern "C" fn nothing() {}
    let find = |object: &Object<'_>| {
        let start = object.bias.wrapping_add(dynamic_value(object, elf::DT_FINI_ARRAY)?);
        Some(start..start + dynamic_value(object, elf::DT_FINI_ARRAYSZ)?)
    };
    for slot in objects::at(address, find).flatten().unwrap_or_default().step_by(size_of::<usize>()) {
        // SAFETY: the slot holds a function of this type, and only the exiting thread reads it, which is this one.
        drop(unsafe { objects::patch_word(slot, nothing as *const () as usize) });
    }
}

/// Each imported function's name, and the address of the slot that leads to it.
fn slots<'a>(object: &Object<'a>) -> Option<impl Iterator<Item = (&'a CStr, usize)>> {
    let value = |tag| dynamic_value(object, tag);
    // glibc turns these into addresses, unless the segment is read-only.
    let address = |tag| value(tag).filter(|address| object.span().contains(address));
    let (symbols, names) =
        (address(elf::DT_SYMTAB)? as *const libc::Elf64_Sym, address(elf::DT_STRTAB)? as *const c_char);
    let count = value(elf::DT_PLTRELSZ)? / size_of::<elf::Rela64<NativeEndian>>();
    // SAFETY: every supported processor has relocations of this form, and the loader has walked them.
    let relocations =
        unsafe { slice::from_raw_parts(address(elf::DT_JMPREL)? as *const elf::Rela64<NativeEndian>, count) };
    let bias = object.bias;
    Some(relocations.iter().map(move |relocation| {
        let symbol = relocation.r_sym(ENDIAN, false) as usize;
        // SAFETY: the loader trusts the same index and offset.
        let name = unsafe { CStr::from_ptr(names.add((*symbols.add(symbol)).st_name as usize)) };
        (name, bias.wrapping_add(relocation.r_offset.get(ENDIAN) as usize))
    }))
}

/// Redirects the calls of the binary at `address` to other functions, if it makes any of them and `is_ready` agrees. A
/// call that cannot be redirected stays as it is.
///
/// # Safety
/// Each function can stand in for the one named, and no other thread runs the binary's code.
pub unsafe fn redirect(address: usize, calls: &[(&CStr, *const ())], is_ready: impl FnOnce() -> bool) {
    // There a slot holds a whole function descriptor.
    if cfg!(target_abi = "elfv1") {
        return;
    }
    let find = |object: &Object<'_>| {
        let replacement = |(name, slot)| calls.iter().find(|call| call.0 == name).map(|call| (slot, call.1));
        Some(slots(object)?.filter_map(replacement).collect::<Vec<_>>())
    };
    let found = objects::at(address, find).flatten().filter(|found| !found.is_empty() && is_ready());
    for (slot, function) in found.into_iter().flatten() {
        // SAFETY: the loader has written the slot itself, and this function's contract covers the new value and the
        // threads.
        drop(unsafe { objects::patch_word(slot, function as usize) });
    }
}
