//! The core's parsers have this test in their own crate.

#[test]
fn no_damaged_image_crashes_a_plugin() {
    omptarget_fuzz::PLUGINS.iter().for_each(|parser| parser.survive_mutations(10_000));
}
