//! Native binaries on disk, so that a program is compiled once.
//!
//! An entry is a checksum and a binary. It is renamed into place, so processes share a folder without locks, which
//! network file systems may lack.

use omptarget_sdk::support::message;
use sha2::{Digest, Sha256};
use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::SystemTime,
};

/// Ends the name of each entry, whole or being written. No other file is ever removed.
const SUFFIX: &str = ".ze-module";

type Hash = [u8; 32];

/// A hash of everything that a binary depends on.
pub struct Key(Hash);

impl Key {
    pub fn new(parts: &[&[u8]]) -> Self {
        Self(hash(parts))
    }

    /// It covers the key too, so that an entry under the wrong name fails it.
    fn checksum(&self, binary: &[u8]) -> Hash {
        hash(&[&self.0, binary])
    }
}

fn hash(parts: &[&[u8]]) -> Hash {
    let with_length = |hash: Sha256, part: &&[u8]| hash.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.iter().fold(Sha256::new(), with_length).finalize().into()
}

pub struct Cache {
    pub folder: PathBuf,
    /// The limit on the total size of the entries.
    pub limit: u64,
    /// The user named the folder, so a failure to write there gets a warning.
    pub is_user_folder: bool,
}

impl Cache {
    /// `None` if the entry is missing or damaged.
    pub fn find(&self, key: &Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        let entry = fs::read(&path).ok()?;
        let (_, binary) = entry.split_first_chunk().filter(|(sum, binary)| **sum == key.checksum(binary))?;
        // The time only orders evictions, and a read-only folder has none.
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(binary.to_vec())
    }

    pub fn store(&self, key: &Key, binary: &[u8]) {
        if let Err(error) = self.write(key, binary).and_then(|()| self.trim())
            && self.is_user_folder
        {
            message::warning(format_args!("cannot cache a built module in {}: {error}", self.folder.display()));
        }
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(hex::encode(key.0) + SUFFIX)
    }

    fn write(&self, key: &Key, binary: &[u8]) -> io::Result<()> {
        if (size_of::<Hash>() + binary.len()) as u64 > self.limit {
            return Err(io::Error::other("it is larger than LIBOMPTARGET_LEVEL_ZERO_CACHE_SIZE"));
        }
        // An entry is code that will run, so others must not write here.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.folder)?;
        file.write_all(&key.checksum(binary))?;
        file.write_all(binary)?;
        match file.persist(self.path(key)) {
            // Another process evicted it.
            Err(failure) if failure.error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// Removes the least recently used entries beyond the limit. Files that killed processes left age out the same way.
    fn trim(&self) -> io::Result<()> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok().filter(|entry| entry.file_name().to_string_lossy().ends_with(SUFFIX))?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?.filter_map(describe).collect();
        entries.sort_unstable();
        let mut total = 0;
        for (_, size, path) in entries.into_iter().rev() {
            total += size;
            if total > self.limit {
                // Another process may have been first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{thread, time::Duration};

    fn cache(limit: u64) -> (tempfile::TempDir, Cache) {
        let scratch = tempfile::tempdir().unwrap();
        let cache = Cache { folder: scratch.path().join("new/folder"), limit, is_user_folder: false };
        (scratch, cache)
    }

    #[test]
    fn keys_tell_apart_where_parts_end() {
        assert_ne!(Key::new(&[b"ab", b"c"]).0, Key::new(&[b"a", b"bc"]).0);
    }

    #[test]
    fn every_truncation_and_flipped_byte_is_a_miss() {
        let ((_scratch, cache), key) = (cache(1000), Key::new(&[b"image"]));
        cache.store(&key, b"native code");
        assert_eq!(cache.find(&key).unwrap(), b"native code");
        let whole = fs::read(cache.path(&key)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(cache.path(&key), damaged).unwrap();
                assert_eq!(cache.find(&key), None);
            }
        }
        let other = Key::new(&[b"other"]);
        fs::write(cache.path(&other), whole).unwrap();
        assert_eq!(cache.find(&other), None);
    }

    #[test]
    fn the_entry_used_longest_ago_goes_and_other_files_stay() {
        let (_scratch, cache) = cache(2 * (32 + 100));
        let keys = [b"a", b"b", b"c"].map(|name| Key::new(&[name]));
        for (age, key) in [(200, &keys[0]), (100, &keys[1])] {
            cache.store(key, &[0; 100]);
            File::open(cache.path(key)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        fs::write(cache.folder.join("notes.txt"), [0; 5000]).unwrap();
        cache.find(&keys[0]).unwrap();
        cache.store(&keys[2], &[0; 100]);
        cache.store(&keys[1], &[0; 1000]);
        assert_eq!(keys.map(|key| cache.find(&key).is_some()), [true, false, true]);
        assert!(cache.folder.join("notes.txt").exists());
    }

    #[test]
    fn a_reader_among_writers_always_finds_a_whole_entry() {
        let ((_scratch, cache), key) = (cache(1 << 30), Key::new(&[b"shared"]));
        thread::scope(|scope| {
            for writer in 0..4 {
                let (cache, key) = (&cache, &key);
                scope.spawn(move || {
                    for _ in 0..20 {
                        cache.store(key, &[writer; 5000]);
                        let found = cache.find(key).unwrap();
                        assert_eq!(found, [found[0]; 5000]);
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 1);
    }
}
