//! Checks of what a plugin says before any device has started.

use crate::{
    bytes::noise,
    plugin::{Missing, Plugin, call, device_image, succeed, text},
};
use anyhow::{Result, ensure};
use object::{Object, ObjectSection};
use omptarget_ffi::*;
use std::collections::HashSet;

/// A plugin has all the functions of a group, or none.
const GROUPS: [&[&str]; 4] = [
    &["create_event", "record_event", "wait_event", "sync_event", "destroy_event"],
    &["create_interop", "sync_interop", "destroy_interop"],
    &["data_lock", "data_unlock"],
    &["is_data_exchangable", "data_exchange"],
];
const NEED_SYNCHRONIZE: [&str; 7] = [
    "data_submit_async",
    "data_retrieve_async",
    "data_exchange_async",
    "run_target_region_async",
    "run_target_team_region_async",
    "query_async",
    "record_event",
];

pub fn exports(plugin: &Plugin) -> Result<()> {
    for name in ["init", "deinit"] {
        ensure!(!plugin.has(name), "the plugin exports __tgt_rtl_{name}, which is the runtime's own");
    }
    for group in GROUPS {
        ensure!(group.iter().all(|name| plugin.has(name) == plugin.has(group[0])), "the plugin has part of {group:?}");
    }
    for name in NEED_SYNCHRONIZE {
        ensure!(!plugin.has(name) || plugin.has("synchronize"), "the plugin has {name}, and no synchronize");
    }
    if plugin.has("init_requires") {
        let flags = i64::from(TGT_REQUIRES_NONE);
        ensure!(call!(plugin, init_requires(flags)) == flags, "init_requires does not return its argument");
    }
    Ok(())
}

pub fn machines(plugin: &Plugin) -> Result<()> {
    let file = object::File::parse(&*plugin.file)?;
    let section = file.section_by_name_bytes(TGT_MACHINES_SECTION.to_bytes()).ok_or(Missing("list of machines"))?;
    let listed: Vec<_> = section.data()?.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect();
    let machine = match plugin.image.first_chunk::<20>() {
        Some(&[0x7f, b'E', b'L', b'F', .., first, second]) => u16::from_ne_bytes([first, second]),
        _ => 0,
    };
    ensure!(listed.contains(&machine), "the plugin lists the machines {listed:?}, and the image is for {machine}");
    Ok(())
}

pub fn image_formats(plugin: &Plugin) -> Result<()> {
    let takes = |bytes: &[u8]| anyhow::Ok(call!(plugin, is_valid_binary(&mut device_image(bytes, &mut []))));
    ensure!(takes(&plugin.image)? == 1, "is_valid_binary refuses the image");
    // A 64-bit ELF header for a machine that does not exist.
    let mut foreign = [0; 64];
    foreign[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    foreign[16..20].copy_from_slice(&[3, 0, 0xfe, 0x7f]);
    for (what, bytes) in [("no bytes", &[][..]), ("noise", &noise(4096, 1)), ("another machine's ELF", &foreign)] {
        ensure!(takes(bytes)? == 0, "is_valid_binary takes {what}");
    }
    Ok(())
}

pub fn properties(plugin: &Plugin) -> Result<()> {
    for index in 0..plugin.device_count()? {
        let size = size_of::<__tgt_device_properties>() as u32;
        let mut found = __tgt_device_properties { size, ..Default::default() };
        succeed!(plugin, get_properties(index, &mut found));
        ensure!(found.size == size, "get_properties changes the structure's size");
        for field in [&found.name[..], &found.vendor, &found.architecture] {
            ensure!(field.contains(&0), "a text in the properties does not end");
        }
        ensure!(found.name[0] != 0, "device {index} has no name");
    }
    Ok(())
}

pub fn uids(plugin: &Plugin) -> Result<()> {
    let mut seen = HashSet::new();
    for index in 0..plugin.device_count()? {
        let uid = text(call!(plugin, get_uid(index)));
        ensure!(uid == text(call!(plugin, get_uid(index))), "the UID of device {index} changes");
        ensure!(uid.is_none() || seen.insert(uid.clone()), "two devices have the UID {uid:?}");
    }
    Ok(())
}

pub fn ranks(plugin: &Plugin) -> Result<()> {
    for index in 0..plugin.device_count()? {
        let rank = call!(plugin, rank_binary(index, &mut device_image(&plugin.image, &mut [])));
        ensure!(rank > 0, "device {index} cannot run the image: {}", plugin.cause());
    }
    Ok(())
}
