//! Constructs and calls that the runtime has refused.

use super::{Draft, Explainer, Subject, bytes};
use crate::{
    issue::Refusal,
    region::{Region, Source},
};
use omptarget_check_findings::Kind;
use omptarget_listener::{CallSite, Name};

impl Explainer {
    pub(super) fn refusal(
        &self,
        at: CallSite,
        routine: &str,
        variable: Name,
        message: &str,
        refusal: Refusal,
    ) -> Draft<'_> {
        let subject = Subject::new(self.runtime.expression(variable), "the data");
        let (name, item) = (&subject.noun, subject.item());
        let draft = |kind, message: String| {
            let message = if routine.is_empty() { message } else { format!("{routine}: {message}") };
            self.draft(kind, at, message).about(&subject)
        };
        let check_the_range = match routine {
            "" => "check the pointer, and that the length counts elements",
            _ => "check the pointer, and that the size counts bytes",
        };
        match refusal {
            Refusal::NotPresent(region) => {
                draft(Kind::NotPresent, format!("{name} must be present, but is not mapped"))
                    .history(region)
                    .fix(format!("target enter data map(to: {item}) on this device first, or drop `present`"))
            }
            Refusal::Extension { wanted_bytes, present_bytes, mapped } => {
                let other = mapped.map_or("a mapping".into(), |region| self.subject(&region).noun);
                let (wanted_bytes, present_bytes) = (bytes(wanted_bytes), bytes(present_bytes));
                draft(
                    Kind::ExtendedMapping,
                    format!("{name} ({wanted_bytes}) would extend {other} ({present_bytes}), which is mapped already"),
                )
                .history(mapped)
                .fix(format!("map all of it the first time, or unmap {other} before mapping {name}"))
            }
            Refusal::BadDevice => draft(Kind::BadDevice, message.into())
                .fix("take the number modulo omp_get_num_devices(); omp_get_initial_device() is the host"),
            Refusal::BadHostMemory(region @ Some(_)) => {
                draft(Kind::BadHostMemory, format!("{name} is device memory, where host memory is needed"))
                    .history(region)
                    .fix("pass a device pointer with is_device_ptr, or with its device's number")
            }
            Refusal::BadHostMemory(None) => draft(Kind::BadHostMemory, message.into()).fix(check_the_range),
            Refusal::BadHostSide { is_destination } => {
                let (way, done) = if is_destination { ("to", "written") } else { ("from", "read") };
                let message = format!("{name} is copied {way} host memory that cannot be {done}");
                draft(Kind::BadHostMemory, message).fix(match is_destination && routine.is_empty() {
                    true => format!("map(to: {item}) if it is constant; else {check_the_range}"),
                    false => check_the_range.into(),
                })
            }
            Refusal::BadFree { address, region } => {
                let (message, fix) = bad_free(address, region);
                draft(Kind::BadFree, message).history(region).fix(fix)
            }
            Refusal::PastBlock(region) => draft(Kind::BadCopy, message.into())
                .history(region)
                .fix("allocate all that is copied: sizes and offsets are in bytes"),
            Refusal::FreedBlock(region) | Refusal::BadCopy(region @ Some(Region { released: Some(_), .. })) => {
                let message = "the copy uses device memory that has been freed or unmapped".into();
                draft(Kind::UseAfterFree, message).history(region).fix("release the memory after its last use")
            }
            Refusal::BadCopy(region) => draft(Kind::BadCopy, message.into())
                .history(region)
                .fix("check the size, and that each pointer goes with its own device: the destination comes first"),
            Refusal::KernelFailed(reason) => draft(Kind::KernelFailed, format!("the kernel failed: {reason}")),
        }
    }
}

/// What is wrong, and the fix.
fn bad_free(address: usize, region: Option<Region>) -> (String, String) {
    match region {
        None => (
            format!("{address:#x} is not a block of device memory"),
            "pass the pointer that omp_target_alloc gave; host memory goes to free".into(),
        ),
        Some(region) if region.source != Source::Block => (
            "the pointer is to a mapping's storage, not to a block".into(),
            "end a mapping with target exit data map(delete: ...)".into(),
        ),
        Some(Region { released: Some(_), size, .. }) => {
            (format!("the {size}-byte block is freed a second time"), "free it once".into())
        }
        Some(region) if region.address != address => (
            format!("the pointer is {} into a block", bytes(address - region.address)),
            "pass the pointer that omp_target_alloc gave".into(),
        ),
        Some(Region { device, .. }) => (
            format!("the block belongs to device {device}, and is freed on the wrong device or by the wrong routine"),
            format!("free it on device {device}, with the routine that matches its allocation"),
        ),
    }
}
