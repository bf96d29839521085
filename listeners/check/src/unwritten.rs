//! Finds the strict device's poison in bytes that have been copied to the host.

use omptarget_strict::POISON;

const WORD: usize = POISON.len();
/// Data of at most this size may be one struct that ends in padding.
const SMALL_STRUCT_BYTES: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unwritten {
    /// Of the first, in the copy.
    pub offset: usize,
    pub bytes: usize,
}

/// `address` is where the bytes are on the device. What looks like the padding of structs does not count: single words
/// that end at a multiple of 8, unless they are every other word or the last word of a large array.
pub fn find(bytes: &[u8], address: usize) -> Option<Unwritten> {
    let skipped = address.wrapping_neg() % WORD;
    let words = bytes.get(skipped..)?.as_chunks().0;
    let count = words.iter().filter(|&&word| word == POISON).count();
    let offsets = || (skipped..).step_by(WORD).zip(words).filter(|word| *word.1 == POISON).map(|word| word.0);
    let first = (count > 0).then(|| offsets().next())??;
    let is_poison = |offset: usize| words.get(offset.wrapping_sub(skipped) / WORD) == Some(&POISON);
    let is_alone = |&offset: &usize| {
        (address + offset) % 8 == WORD && ![WORD, 8].iter().any(|&back| is_poison(offset.wrapping_sub(back)))
    };
    let alone = offsets().filter(is_alone).count();
    let is_padding = match count {
        1 => alone == 1 && (first + WORD < bytes.len() || bytes.len() <= SMALL_STRUCT_BYTES),
        // One `char` in 256 makes a word of poison together with its padding.
        _ => count - alone <= alone / 16,
    };
    (!is_padding).then_some(Unwritten { offset: first, bytes: count * WORD })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(words: usize, is_unwritten: impl Fn(usize) -> bool) -> Option<usize> {
        let words: Vec<_> = (0..words).map(|index| if is_unwritten(index) { POISON } else { [1; WORD] }).collect();
        find(words.as_flattened(), 0x1000).map(|unwritten| unwritten.offset)
    }

    #[test]
    fn elements_count_and_padding_does_not() {
        assert_eq!(first(100, |_| false), None);
        assert_eq!(first(1, |_| true), Some(0), "an int");
        assert_eq!(first(100, |index| index == 99), Some(396), "the last int");
        assert_eq!(first(100, |index| index % 2 == 1), Some(4), "every other int");
        assert_eq!(first(100, |index| index / 2 == 7), Some(56), "a double");
        assert_eq!(first(100, |index| index % 4 == 1), None, "an array of an int and a double");
        assert_eq!(first(100, |index| index == 97), None, "many ints and a pointer");
        assert_eq!(first(4, |index| index == 3), None, "a double and an int");
    }
}
