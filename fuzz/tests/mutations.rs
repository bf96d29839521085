//! Seeded damage crashes or hangs no parser. `make fuzz` runs the same checks under libFuzzer.

#[test]
fn no_damaged_image_or_descriptor_crashes_the_core() {
    omptarget_fuzz::CORE.iter().for_each(|parser| parser.survive_mutations(20_000));
}

#[test]
fn no_damaged_image_crashes_a_plugin() {
    omptarget_fuzz::PLUGINS.iter().for_each(|parser| parser.survive_mutations(10_000));
}
