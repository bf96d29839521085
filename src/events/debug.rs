//! `LIBOMPTARGET_DEBUG`: prints the `log` lines, which tell how plugins, devices and images were chosen.

use crate::base::or_warn;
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
    if or_warn(setting::debug()) == Some(true) && log::set_logger(&Printer).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
