//! Checks a plugin against `ffi/omptarget_plugin.h`, by calling it as the core would.

mod bytes;
mod device;
mod discovery;
mod images;
mod launches;
mod memory;
mod plugin;
mod queues;

use anyhow::{Context, Result};
use clap::Parser;
use device::Device;
use plugin::{Missing, Plugin};
use std::{fs, path::PathBuf, process::ExitCode};

/// Checks a device plugin against the runtime's plugin interface.
#[derive(Parser)]
struct Options {
    /// The plugin: a file libomptarget.rtl.NAME.so
    plugin: PathBuf,
    /// testing/conformance/kernels.c, built for the plugin's devices
    image: PathBuf,
    /// Check only the first devices
    #[arg(long, value_name = "COUNT", default_value_t = 4, value_parser = clap::value_parser!(i32).range(1..))]
    devices: i32,
}

type Check<T> = (&'static str, fn(&T) -> Result<()>);

/// These make only the calls that the header marks "early".
const PLUGIN_CHECKS: [Check<Plugin>; 6] = [
    ("exports", discovery::exports),
    ("machines", discovery::machines),
    ("image formats", discovery::image_formats),
    ("properties", discovery::properties),
    ("UIDs", discovery::uids),
    ("ranks", discovery::ranks),
];

const DEVICE_CHECKS: [Check<Device>; 24] = [
    ("entry table", images::table),
    // Before any kernel has changed the variable.
    ("variables", images::variables),
    ("copies", memory::copies),
    ("host and shared memory", memory::host_and_shared),
    ("out of memory", memory::exhaustion),
    ("batches", memory::batches),
    ("strided copies", memory::strided),
    ("fill", memory::fill),
    ("exchange", memory::exchange),
    ("locked memory", memory::locks),
    ("accessible memory", memory::accessible),
    ("damaged images", images::damaged),
    ("unloading", images::unloading),
    ("blocking launches", launches::blocking),
    ("queued launches", launches::queued),
    ("run_kernel", launches::run_kernel),
    ("threads", launches::threads),
    ("queue order", queues::order),
    ("long queue", queues::long),
    ("polling", queues::polling),
    ("queued exchange", queues::exchange),
    ("events", queues::events),
    ("interop", queues::interop),
    ("native handles", queues::native_handles),
];

#[derive(Default)]
struct Tally {
    passed: u32,
    failed: u32,
    skipped: u32,
}

impl Tally {
    fn run<T>(&mut self, heading: &str, subject: &T, checks: &[Check<T>]) {
        for (name, check) in checks {
            let (count, verdict) = match check(subject) {
                Ok(()) => (&mut self.passed, "passed".into()),
                Err(error) if error.is::<Missing>() => (&mut self.skipped, format!("skipped, as {error}")),
                Err(error) => (&mut self.failed, format!("FAILED: {error:#}")),
            };
            *count += 1;
            println!("{heading}{name}: {verdict}");
        }
    }
}

fn main() -> ExitCode {
    check(&Options::parse()).unwrap_or_else(|error| {
        eprintln!("omptarget-conformance: {error:#}");
        ExitCode::FAILURE
    })
}

fn check(options: &Options) -> Result<ExitCode> {
    let image = fs::read(&options.image).with_context(|| options.image.display().to_string())?;
    let plugin = Plugin::open(&options.plugin, image).with_context(|| options.plugin.display().to_string())?;
    let plugin = Box::leak(Box::new(plugin));
    let mut tally = Tally::default();
    tally.run("", &*plugin, &PLUGIN_CHECKS);
    for device in Device::start_all(plugin, options.devices)? {
        tally.run(&format!("device {}: ", device.index), &device, &DEVICE_CHECKS);
    }
    println!("{} passed, {} failed, {} skipped", tally.passed, tally.failed, tally.skipped);
    Ok(if tally.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
