//! `LIBOMPTARGET_DEBUG`: prints the `log` lines, which tell how plugins, devices and images were chosen.

use crate::config::or_warn;
use log::{LevelFilter, Log, Metadata, Record};
use omptarget_support::{message, setting};

struct Printer;

impl Log for Printer {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        message::print("debug", record.args());
    }

    fn flush(&self) {}
}

pub fn start() {
    const NAME: &str = "LIBOMPTARGET_DEBUG";
    // LLVM's takes a level.
    let has_level = setting::number(NAME, 1..=u64::MAX).is_ok_and(|level| level.is_some());
    if (has_level || or_warn(setting::switch(NAME)) == Some(true)) && log::set_logger(&Printer).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
