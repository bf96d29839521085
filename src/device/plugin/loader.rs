//! Finds plugin files, and opens one only when a program has an image that it may run.

use crate::{
    base::{SETTINGS, fork, settings::own_folder},
    events,
};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use object::{
    Endianness, ReadCache,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};
use omptarget_ffi::{self as ffi, __tgt_plugin_table as Functions};
use omptarget_support::message;
use once_cell::race::OnceBox;
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

/// A file with a plugin's name.
pub struct Candidate {
    pub name: String,
    pub path: PathBuf,
    /// `None` if the file does not say.
    machines: Option<Vec<u16>>,
    plugin: OnceBox<Result<Plugin, String>>,
    has_warned: AtomicBool,
}

/// An open plugin that has every required function.
pub struct Plugin {
    pub name: String,
    pub(super) functions: Functions,
    /// Whether it has counted its devices, which starts its driver.
    pub(super) has_started: AtomicBool,
}

fn machines_of(path: &Path) -> Option<Vec<u16>> {
    let file = ReadCache::new(File::open(path).ok()?);
    // Only the section headers: parsing the whole file would read its symbol tables.
    let header = FileHeader64::<Endianness>::parse(&file).ok()?;
    let endian = header.endian().ok()?;
    let (_, section) =
        header.sections(endian, &file).ok()?.section_by_name(endian, ffi::TGT_MACHINES_SECTION.to_bytes())?;
    let list = section.data(endian, &file).ok()?;
    Some(list.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect())
}

fn scan() -> Vec<Candidate> {
    let mut found: Vec<Candidate> = Vec::new();
    for folder in SETTINGS.plugin_folders.iter().cloned().chain(own_folder()) {
        let files = fs::read_dir(&folder).and_then(|files| files.map(|file| Ok(file?.file_name())).collect());
        let mut files: Vec<_> = files.unwrap_or_else(|error| {
            message::warning(format_args!(
                "no plugin from {} (LIBOMPTARGET_PLUGIN_PATH takes folders): {error}",
                folder.display()
            ));
            Vec::new()
        });
        files.sort_unstable();
        for file in files {
            let name = file.to_str().and_then(|file| file.strip_prefix("libomptarget.rtl.")?.strip_suffix(".so"));
            if let Some(name) = name.filter(|name| found.iter().all(|earlier| earlier.name != *name)) {
                // The program may change its directory before the plugin is opened.
                let path = std::path::absolute(folder.join(&file)).unwrap_or_default();
                let machines = machines_of(&path);
                log::debug!("found plugin {name}, for ELF machines {:?}", machines.as_deref().unwrap_or_default());
                found.push(Candidate {
                    name: name.into(),
                    path,
                    machines,
                    plugin: OnceBox::new(),
                    has_warned: false.into(),
                });
            }
        }
    }
    found
}

static CANDIDATES: OnceBox<Vec<Candidate>> = OnceBox::new();

/// Those of `LIBOMPTARGET_PLUGIN_PATH`, then those beside the core. Of two with one name the first counts.
pub fn candidates() -> &'static [Candidate] {
    CANDIDATES.get_or_init(|| Box::new(scan()))
}

/// The plugins that are open.
pub fn loaded() -> impl Iterator<Item = &'static Plugin> {
    CANDIDATES.get().into_iter().flatten().filter_map(|candidate| candidate.plugin.get()?.as_ref().ok())
}

impl Candidate {
    pub fn may_run(&self, machine: u16) -> bool {
        self.machines.as_ref().is_none_or(|machines| machines.contains(&machine))
    }

    /// Threads may race here, since `dlopen` must not be called under a lock. They all get the same library.
    pub fn open(&self) -> Result<&Plugin, &str> {
        let opened = self.plugin.get_or_init(|| {
            log::debug!("opening {}", self.path.display());
            let plugin = fork::postponed(|| functions_of(&self.path));
            let plugin =
                plugin.map(|functions| Plugin { name: self.name.clone(), functions, has_started: false.into() });
            let plugin = plugin.inspect(|plugin| plugin.set_info_flags(events::info::flags()));
            Box::new(plugin.map_err(|reason| format!("plugin {} is skipped: {reason}", self.path.display())))
        });
        opened.as_ref().map_err(|reason| {
            if !self.has_warned.swap(true, Ordering::Relaxed) {
                message::warning(reason);
            }
            reason.as_str()
        })
    }
}

fn functions_of(path: &Path) -> Result<Functions, String> {
    // SAFETY: a plugin is trusted like the rest of the program. It is never closed, so its functions last.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    let library = library.map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
    let library = std::mem::ManuallyDrop::new(library);
    let mut functions = Functions::default();
    let mut missing = Vec::new();
    macro_rules! find {
        ($($name:ident)*) => {$(
            // SAFETY: the field's type comes from the header that plugins are written against.
            let symbol = unsafe { library.get(concat!("__tgt_rtl_", stringify!($name), "\0")) };
            functions.$name = symbol.ok().and_then(|symbol| *symbol);
        )*};
    }
    macro_rules! require {
        ($($name:ident)*) => {$(
            find!($name);
            missing.extend(functions.$name.is_none().then_some(concat!("__tgt_rtl_", stringify!($name))));
        )*};
    }
    require!(is_valid_binary number_of_devices init_device load_binary data_alloc data_submit data_retrieve);
    require!(data_delete run_target_region run_target_team_region);
    if !missing.is_empty() {
        return Err(format!("it lacks the required {}", missing.join(", ")));
    }
    find!(synchronize);
    if functions.synchronize.is_some() {
        find!(query_async flush data_submit_async data_retrieve_async run_target_region_async run_target_team_region_async);
        find!(create_event record_event wait_event sync_event destroy_event);
    }
    find!(init_requires is_data_exchangable data_exchange register_lib unregister_lib supports_empty_images);
    find!(set_info_flag print_device_info init_async_info release_async_info init_device_info last_error);
    find!(last_fault_address get_properties get_uid rank_binary set_device_number unload_binary run_kernel);
    find!(data_copy_batch data_copy_strided data_fill data_lock data_unlock is_accessible is_pinned);
    find!(create_interop sync_interop destroy_interop set_rpc_handler calls_host synchronize_device);
    // SAFETY: it has no precondition.
    functions.set_rpc_handler.inspect(|set| unsafe { set(Some(super::rpc::handle)) });
    if functions.sync_interop.is_none() || functions.destroy_interop.is_none() {
        functions.create_interop = None;
    }
    Ok(functions)
}
