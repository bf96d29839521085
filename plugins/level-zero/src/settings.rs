//! The plugin's own environment variables.

use crate::cache::Cache;
use omptarget_sdk::{Result, support::setting};
use std::path::PathBuf;

const DEFAULT_CACHE_BYTES: u64 = 1 << 30;

pub struct Settings {
    /// Follow the image's own options.
    pub compiler_options: String,
    pub uses_copy_engine: bool,
    pub cache: Option<Cache>,
}

impl Settings {
    pub fn read() -> Result<Self> {
        Ok(Self {
            compiler_options: setting::text("LIBOMPTARGET_LEVEL_ZERO_COMPILATION_OPTIONS").unwrap_or_default(),
            uses_copy_engine: setting::switch("LIBOMPTARGET_LEVEL_ZERO_COPY_ENGINE")?.unwrap_or(true),
            cache: cache()?,
        })
    }
}

fn cache() -> Result<Option<Cache>> {
    let limit = setting::bytes("LIBOMPTARGET_LEVEL_ZERO_CACHE_SIZE")?.unwrap_or(DEFAULT_CACHE_BYTES);
    let chosen = setting::text("LIBOMPTARGET_LEVEL_ZERO_CACHE_DIR").map(PathBuf::from);
    let is_user_folder = chosen.is_some();
    let folder = chosen.or_else(|| Some(user_cache()?.join("omptarget/level-zero")));
    Ok(folder.filter(|_| limit > 0).map(|folder| Cache { folder, limit, is_user_folder }))
}

fn user_cache() -> Option<PathBuf> {
    let absolute = |name| setting::raw(name).map(PathBuf::from).filter(|path| path.is_absolute());
    absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))
}
