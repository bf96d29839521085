//! LLVM's container for a device image. Clang 15 to 17 register version 1, and Clang 23 version 2 for Intel GPUs.

use omptarget_ffi::{__tgt_container_entry as Entry, __tgt_container_header as Header};
use std::ptr;

pub const MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];

#[derive(Debug, Clone, Copy)]
pub struct Container<'a> {
    /// The whole container, including its header.
    pub bytes: &'a [u8],
    pub image: &'a [u8],
    pub triple: &'a [u8],
    pub architecture: &'a [u8],
    /// The options for the driver's compiler and for its linker.
    pub options: [&'a [u8]; 2],
}

/// # Safety
/// `T` is valid for any bytes.
unsafe fn record_at<T>(bytes: &[u8], offset: u64) -> Option<T> {
    // SAFETY: the slice has the size of a `T`, which is valid for any bytes by this function's contract.
    slice_at(bytes, offset, size_of::<T>() as u64).map(|record| unsafe { ptr::read_unaligned(record.as_ptr().cast()) })
}

fn slice_at(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)
}

/// Both versions end each string with a NUL.
fn text_at(bytes: &[u8], offset: u64, longest: usize) -> Option<&[u8]> {
    let rest = bytes.get(usize::try_from(offset).ok()?..)?;
    rest[..rest.len().min(longest)].split(|&byte| byte == 0).next()
}

/// For bytes that start with `MAGIC`.
pub fn open(bytes: &[u8]) -> Result<Container<'_>, String> {
    /// The length limit of a key, and of a value that messages show.
    const LONGEST_NAME: usize = 256;
    let truncated =
        || format!("the device image is truncated: its container describes more than its {} bytes", bytes.len());
    // SAFETY: the header is only integers.
    let header: Header = unsafe { record_at(bytes, 0) }.ok_or_else(truncated)?;
    let words_per_string = match (header.version, header.entry_size) {
        (1, _) => 2,
        (2, 1) => 3,
        (2, count) => return Err(format!("the device image's container holds {count} images, not one")),
        (version, _) => {
            return Err(format!("the device image is in a container of version {version}; this runtime knows 1 and 2"));
        }
    };
    let bytes = slice_at(bytes, 0, header.size).ok_or_else(truncated)?;
    // SAFETY: the entry is only integers.
    let entry: Entry = unsafe { record_at(bytes, header.entry_offset) }.ok_or_else(truncated)?;
    let strings_size = entry.string_count.saturating_mul(8 * words_per_string as u64);
    let strings = slice_at(bytes, entry.strings_offset, strings_size).ok_or_else(truncated)?.as_chunks::<8>().0;
    let value_of = |key: &[u8], longest| {
        let text = |offset, longest| text_at(bytes, u64::from_ne_bytes(offset), longest);
        let string = strings.chunks_exact(words_per_string).find(|words| text(words[0], LONGEST_NAME) == Some(key));
        string.and_then(|words| text(words[1], longest)).unwrap_or_default()
    };
    Ok(Container {
        bytes,
        image: slice_at(bytes, entry.image_offset, entry.image_size).ok_or_else(truncated)?,
        triple: value_of(b"triple", LONGEST_NAME),
        architecture: value_of(b"arch", LONGEST_NAME),
        options: [value_of(b"compile-opts", usize::MAX), value_of(b"link-opts", usize::MAX)],
    })
}
