//! Behaviour that OpenMP allows, but that is seldom intended.

use super::{Draft, Explainer, Subject, bytes, stack_place};
use crate::{
    region::{Region, Source},
    tracker::StaleRead,
    unwritten::Unwritten,
};
use omptarget_check_findings::Kind;
use omptarget_listener::{CallSite, CompilerFault, Name};

impl Explainer {
    pub(super) fn discarded(&self, region: Region, offset: Option<usize>, has_other_result: bool) -> Draft<'_> {
        let subject = self.subject(&region);
        let (name, item) = (&subject.noun, subject.item());
        let (message, clause) = match offset {
            Some(offset) => (
                format!("a kernel changed {name} (near offset {offset}), but the result is never copied back"),
                "tofrom",
            ),
            None => (format!("a kernel used {name}, but neither it nor any other result is copied back"), "from"),
        };
        let fix = match (has_other_result, region.released == Some(region.created)) {
            (true, _) => format!(
                "a work array needs no copy: map(alloc: {item}) or private, or firstprivate if the kernel reads the \
                 host's values. If the host needs the result, copy it back with `from`"
            ),
            (false, true) => format!("map({clause}: {item})"),
            (false, false) => {
                format!("map(from: {item}) where it is unmapped, or target update from({item}) before that")
            }
        };
        (self.draft(Kind::DiscardedResult, region.created, message).about(&subject))
            .note(region.last_kernel, "the last kernel to use it is here")
            .note(region.released, "it is unmapped here")
            .fix(fix)
    }

    pub(super) fn overwritten(&self, region: Region, at: CallSite) -> Draft<'_> {
        let subject = self.subject(&region);
        let message =
            format!("a kernel changed {}, but the host's old values are copied over the result", subject.noun);
        (self.draft(Kind::DiscardedResult, at, message).about(&subject))
            .note(region.last_kernel, "the last kernel to use it is here")
            .history(region)
            .fix(format!("target update from({}) first, or do not send it again", subject.item()))
    }

    pub(super) fn stale(&self, region: Region, offset: usize, at: CallSite, last_copy: Option<CallSite>) -> Draft<'_> {
        let subject = self.subject(&region);
        let (name, item) = (&subject.noun, subject.item());
        let message = format!(
            "the kernel uses a stale copy of {name}: the host has changed it (near offset {offset}) since it was copied"
        );
        (self.draft(Kind::StaleData, at, message).about(&subject))
            .note(last_copy.filter(|&copy| copy != region.created), "it was last copied here")
            .history(region)
            .fix(format!("target update to({item}) before the kernel, or map(always, to: {item})"))
    }

    pub(super) fn stale_host_read(&self, stack: &[usize], StaleRead { region, offset }: StaleRead) -> Draft<'_> {
        let subject = self.subject(&region);
        let message =
            format!("the host reads its old copy of {} at offset {offset}, which a kernel has changed", subject.noun);
        let mut draft = (self.draft(Kind::StaleHostRead, CallSite::UNKNOWN, message).about(&subject))
            .note(region.last_kernel, "the last kernel to use it is here")
            .history(region);
        draft.finding.place = stack_place(stack);
        draft.fix(format!("target update from({}) before the read", subject.item()))
    }

    pub(super) fn unwritten_result(&self, region: Region, at: CallSite, unwritten: Unwritten) -> Draft<'_> {
        let subject = self.subject(&region);
        let (name, item, Unwritten { offset, bytes: count }) = (&subject.noun, subject.item(), unwritten);
        let message = format!(
            "{} of {name} that nothing has written on the device replace the host's data, the first at offset {offset}",
            bytes(count)
        );
        let fix = match region.source {
            Source::Block => "copy only the bytes that have been written, or fill the block first".into(),
            _ if region.last_kernel.is_none() => {
                format!("no kernel uses {name}: leave the clause out, or use map(alloc: {item})")
            }
            _ if at == region.created => format!("map(tofrom: {item}), or map only the section that the kernel writes"),
            _ => format!("map(to: {item}) where it is mapped, or copy back only the section that kernels write"),
        };
        (self.draft(Kind::UnwrittenResult, at, message).about(&subject))
            .note(region.last_kernel, "the last kernel to use it is here")
            .history(region)
            .fix(fix)
    }

    pub(super) fn never_released(
        &self,
        region: Region,
        at: CallSite,
        entered_again: Option<CallSite>,
        may_hold_result: bool,
    ) -> Draft<'_> {
        let subject = self.subject(&region);
        let message = format!("{} ({}) is still mapped when the program ends", subject.noun, bytes(region.size));
        let otherwise =
            if may_hold_result { "; map(from: ...) if the host needs what kernels have left in it" } else { "" };
        (self.draft(Kind::NeverReleased, at, message).about(&subject))
            .note(entered_again, "it was mapped again here, which only raised its count")
            .fix(format!("one target exit data map(release: {}) for each enter data{otherwise}", subject.item()))
    }

    pub(super) fn miscompiled(&self, at: CallSite, fault: CompilerFault, variable: Name) -> Draft<'_> {
        let subject = Subject::new(self.runtime.expression(variable), "a list item");
        let (name, item) = (&subject.noun, subject.item());
        let (message, fix) = match fault {
            CompilerFault::LostStep => (
                format!("the compiler has dropped the step of {name}, so adjacent elements move"),
                "use Clang 23, or a constant step with Clang 22, or update the elements one by one".into(),
            ),
            CompilerFault::UntranslatedCPtr => (
                format!("{name} gets no device address: Flang does not translate a c_ptr"),
                format!("omp_get_mapped_ptr({item}, device), or use_device_addr of the array and then c_loc"),
            ),
        };
        self.draft(Kind::CompilerFault, at, message).about(&subject).fix(fix)
    }
}
