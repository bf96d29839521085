//! Exit.
//!
//! Exit handlers, destructors and other threads may still offload, so nothing is torn down. A library unregisters in the
//! same way at exit as at `dlclose`; `base::exit` tells the two apart. At exit only its device destructors run.

use crate::{
    base::exit,
    device::{Binary, device_table, registry},
    events::{self, Event},
};

pub fn finish_binary(id: registry::Id, binary: &Binary) {
    exit::begin();
    for device in device_table::started() {
        // By the time of this library's own destructor the driver may be gone.
        if binary.is_executable && binary.has_destructors && device.properties().destructs_on_unload {
            device.finish_image(id);
        } else {
            device.run_destructors(id);
        }
    }
}

/// This library's destructor runs after those of all that use it.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_END: extern "C" fn() = {
    extern "C" fn at_end() {
        for device in device_table::started().filter(|device| device.properties().destructs_on_unload) {
            let must_go = |binary: &Binary| binary.has_destructors || !device.properties().keeps_images;
            let binaries = registry::since(0).into_iter().rev();
            binaries.filter(|(_, binary)| must_go(binary)).for_each(|(id, _)| device.finish_image(id));
        }
        events::emit(|| Event::ProgramEnded);
    }
    at_end
};
