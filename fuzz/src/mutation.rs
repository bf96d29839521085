//! Seeded damage to valid inputs.

use fastrand::Rng;

pub struct Parser {
    pub name: &'static str,
    /// Valid inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Parses, uses and checks all that the input yields. Gives whether it was taken as valid.
    pub check: fn(&[u8]) -> bool,
}

impl Parser {
    /// Tries every truncation of each seed, and `count` random changes.
    pub fn survive_mutations(&self, count: usize) {
        let (seeds, mut rng) = ((self.seeds)(), Rng::with_seed(1));
        for (number, seed) in seeds.iter().enumerate() {
            assert!((self.check)(seed), "{}: seed {number} is refused", self.name);
            (0..seed.len()).for_each(|length| _ = (self.check)(&seed[..length]));
        }
        let accepted = seeds.iter().cycle().take(count).filter(|seed| {
            let mut bytes = seed.to_vec();
            (0..rng.usize(1..=4)).for_each(|_| damage(&mut rng, &mut bytes));
            (self.check)(&bytes)
        });
        let accepted = accepted.count();
        assert!(0 < accepted && accepted < count, "{}: {accepted} of {count} damaged inputs pass", self.name);
    }
}

/// Changes one field, to a value that bounds checks tend to miss.
fn damage(rng: &mut Rng, bytes: &mut [u8]) {
    /// An ELF file's tables are at its ends.
    const EDGE: usize = 2048;
    let (length, width) = (bytes.len(), 1 << rng.usize(..4));
    let near_edge = rng.usize(..length.min(EDGE) - width + 1);
    let at = rng.choice([near_edge, length - width - near_edge, rng.clone().usize(..=length - width)]).unwrap();
    let field = &mut bytes[at / width * width..][..width];
    let mut old = [0; 8];
    old[..width].copy_from_slice(field);
    let starts = [0, u64::from_le_bytes(old), length as u64, 1 << (8 * width - 1), 1 << rng.u32(..64), rng.u64(..)];
    let new = rng.choice(starts).unwrap().wrapping_add_signed(rng.i64(-8..=8) * rng.choice([0, 1, 8]).unwrap());
    field.copy_from_slice(&new.to_le_bytes()[..width]);
}
