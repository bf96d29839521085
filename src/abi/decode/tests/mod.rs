//! No damaged input crashes or hangs a parser. `fuzz/` runs the same checks under a coverage-guided fuzzer.

mod mutation;
mod parsers;

#[test]
fn damaged_images_are_refused_or_read_within_their_bytes() {
    parsers::IMAGE.survive_mutations(20_000);
}

#[test]
fn damaged_entry_tables_are_refused_or_hold_possible_entries() {
    parsers::ENTRIES.survive_mutations(20_000);
}

#[test]
fn damaged_descriptors_are_refused_or_lead_to_readable_memory() {
    parsers::DESCRIPTOR.survive_mutations(10_000);
}
