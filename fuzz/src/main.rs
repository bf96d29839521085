//! libFuzzer on the parser that `PARSER` names. Its seeds are first written to the folder `CORPUS`.
#![no_main]

use omptarget_fuzz::{CORE, PLUGINS, Parser};
use std::{env, fs, path::PathBuf, sync::LazyLock};

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let name = env::var("PARSER").expect("PARSER is set");
    CORE.into_iter().chain(PLUGINS).find(|parser| parser.name == name).expect("PARSER names a parser")
});

fn write_seeds() {
    let corpus = PathBuf::from(env::var_os("CORPUS").expect("CORPUS is set"));
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in (PARSER.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| {
    (PARSER.check)(bytes);
});
