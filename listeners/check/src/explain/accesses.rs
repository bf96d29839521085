//! Memory that a kernel or the host should not have touched.

use super::{Draft, Explainer, Subject, bytes, device_place, stack_place};
use crate::{
    issue::{Access, Pointer, Target},
    region::{Region, Source},
};
use omptarget_check_findings::Kind;
use omptarget_listener::{CallSite, Name};
use omptarget_sdk::ffi;

impl Explainer {
    pub(super) fn kernel_access(
        &self,
        kernel: Option<CallSite>,
        access: &Access,
        target: Target,
        argument: Name,
    ) -> Draft<'_> {
        let (verb, noun) = match access.is_write {
            Some(true) => ("writes", "write"),
            Some(false) => ("reads", "read"),
            None => ("touches", "access"),
        };
        let (at, blamed) = (target.call_site(kernel), if kernel.is_some() { "the kernel" } else { "a kernel" });
        let (address, region) = (access.address, target.region().copied());
        let subject = region.map_or(Subject::new(None, ""), |region| self.subject_or(&region, argument));
        let (name, item) = (&subject.noun, subject.item());
        let is_block = region.is_some_and(|region| region.source == Source::Block);
        let draft = |kind, message| self.draft(kind, at, format!("{blamed} {message}")).about(&subject);
        let mut draft = match target {
            Target::Outside(region) => {
                let (side, offset) =
                    (if address < region.address { "before" } else { "after" }, address.wrapping_sub(region.address));
                let message =
                    format!("{verb} {side} {name}: at offset {}, but it has {}", offset as isize, bytes(region.size));
                draft(Kind::OutOfBounds, message).fix(match is_block {
                    true => "allocate a larger block (its size is in bytes), or correct the index".into(),
                    false => format!(
                        "map a section that holds all that the kernel uses in place of {name}, or correct the index"
                    ),
                })
            }
            Target::Unwritten(region) => {
                let message = format!("reads {name} at offset {}, which nothing has written", address - region.address);
                draft(Kind::UninitialisedRead, message).fix(match region.source {
                    Source::Map(kind) if kind & ffi::TGT_MAP_TO != 0 => {
                        format!("copy in all that the kernel reads, with map(to: ...) or target update to({item})")
                    }
                    Source::Map(kind) if kind & ffi::TGT_MAP_FROM != 0 => format!("map(tofrom: {item})"),
                    Source::Map(_) => format!("map(to: {item}), or target update to({item}) before the kernel"),
                    _ => "fill it first, with omp_target_memcpy or in a kernel".into(),
                })
            }
            Target::Released(_) if is_block => {
                draft(Kind::UseAfterFree, format!("{verb} {name}, which has been freed"))
                    .fix("free it after its last use")
            }
            Target::Released(_) => {
                draft(Kind::UseAfterFree, format!("{verb} the device's copy of {name}, which has been unmapped")).fix(
                    "keep it mapped until its last use, or map it again together with the pointer that leads to it",
                )
            }
            Target::OtherDevice(Region { device, .. }) => {
                draft(Kind::WrongDevice, format!("{verb} {name}, which is memory of another device"))
                    .fix(format!("run the kernel with device({device}), or allocate the data on the kernel's device"))
            }
            Target::Host { pointer, mapping, is_null } => {
                let memory = if is_null { "through a null pointer" } else { "host memory" };
                self.host_memory(at, &format!("{blamed} {verb} {memory}"), pointer, mapping, is_null, access.is_write)
            }
            Target::Wild => draft(Kind::UnmappedAccess, "uses a pointer that leads to no memory".into())
                .fix("map the pointer with `to`, or attach it by mapping the section that it points to"),
        };
        draft.finding.notes.insert(0, (device_place(access.code), format!("the {noun} is here")));
        draft.history(region)
    }

    fn host_memory(
        &self,
        at: CallSite,
        action: &str,
        pointer: Option<Pointer>,
        mapping: Option<Region>,
        is_null: bool,
        is_write: Option<bool>,
    ) -> Draft<'_> {
        let draft = |message| self.draft(Kind::UnmappedAccess, at, message);
        // Clang passes a kernel's location whenever it passes names, and Flang never does.
        let is_fortran = matches!(at, CallSite::Directive(_));
        // The kernel ended at this access, so it may have gone on to write what it read.
        let (way, otherwise) =
            if is_write == Some(false) { ("to", " (tofrom if the kernel changes it)") } else { ("tofrom", "") };
        let section = |pointer: &str| match is_fortran {
            true if pointer != "..." => format!("map({way}: {pointer}){otherwise}"),
            _ => format!("map({way}: {pointer}[0:COUNT]){otherwise}"),
        };
        let draft = match pointer {
            Some(Pointer::Argument { name, is_literal }) => {
                let subject = Subject::new(self.runtime.expression(name), "a pointer");
                let (name, item) = (&subject.noun, subject.item());
                match (is_null, is_literal) {
                    (true, _) => draft(format!("{action}, {name}")).fix("set the pointer before the construct"),
                    (_, true) => {
                        draft(format!("{action} through {name}, which it got as a device pointer or a plain value"))
                            .fix(format!("{} in place of is_device_ptr or firstprivate", section(item)))
                    }
                    _ => draft(format!("{action} through {name}, whose data is not mapped")).fix(section(item)),
                }
                .about(&subject)
            }
            Some(Pointer::Within { owner, offset }) => {
                let subject = self.subject(&owner);
                let whole = subject.item().split(['[', '(']).next().unwrap_or_default();
                let member = match (is_fortran, owner.size == size_of::<usize>()) {
                    (true, _) if subject.variable.is_some() => format!("{whole}%MEMBER"),
                    (true, _) => whole.into(),
                    (false, true) => whole.into(),
                    (false, false) if whole == subject.item() => format!("{whole}.MEMBER"),
                    (false, false) => format!("{whole}[I].MEMBER"),
                };
                let state = match mapping {
                    Some(Region { released: None, .. }) => "is not attached to the mapped copy of its data",
                    _ => "leads to data that is not mapped",
                };
                draft(format!("{action}: the pointer at offset {offset} in {} {state}", subject.noun))
                    .about(&subject)
                    .history(owner)
                    .fix(format!("also map what the pointer leads to, as in {}", section(&member)))
            }
            None if is_null => {
                draft(action.into()).fix("map the data behind the pointer, and any `declare target link` variable")
            }
            None => draft(format!("{action}, which is not mapped"))
                .fix("map the data behind each pointer that the kernel follows"),
        };
        draft.history(mapping)
    }

    pub(super) fn host_access(&self, stack: &[usize], address: usize, region: Option<Region>) -> Draft<'_> {
        let subject = region.map_or(Subject::new(None, format!("{address:#x}")), |region| self.subject(&region));
        let message = format!("the host touches device memory: {}", subject.noun);
        let mut draft = self.draft(Kind::HostAccess, CallSite::UNKNOWN, message).about(&subject).history(region);
        draft.finding.place = stack_place(stack);
        draft.fix(match region {
            Some(Region { host: 1.., .. }) => {
                format!(
                    "use the host's pointer, outside use_device_ptr and after target update from({})",
                    subject.item()
                )
            }
            _ => "copy the data to or from the host with omp_target_memcpy".into(),
        })
    }
}
