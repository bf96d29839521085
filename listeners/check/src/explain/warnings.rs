//! Behaviour that OpenMP allows, but that is seldom intended.

use super::{Draft, Explainer, Subject, bytes};
use crate::region::Region;
use omptarget_check_findings::Kind;
use omptarget_listener::{CallSite, CompilerFault, Name};

impl Explainer {
    pub(super) fn discarded(&self, region: Region, offset: Option<usize>) -> Draft<'_> {
        let subject = self.subject(&region);
        let (name, item) = (&subject.noun, subject.item());
        let (message, clause) = match offset {
            Some(offset) => (
                format!("a kernel changed {name} (near offset {offset}), but the result is never copied back"),
                "tofrom",
            ),
            None => (format!("a kernel used {name}, but neither it nor any other result is copied back"), "from"),
        };
        let fix = match region.released == Some(region.created) {
            true => format!("map({clause}: {item})"),
            false => format!("map(from: {item}) where it is unmapped, or target update from({item}) before that"),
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

    pub(super) fn never_released(&self, region: Region, entered_again: Option<CallSite>) -> Draft<'_> {
        let subject = self.subject(&region);
        let message = format!("{} ({}) is still mapped when the program ends", subject.noun, bytes(region.size));
        (self.draft(Kind::NeverReleased, region.created, message).about(&subject))
            .note(entered_again, "it was mapped again here, which only raised its count")
            .fix(format!(
                "one target exit data map(from: {0}) or map(release: {0}) for each enter data",
                subject.item()
            ))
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

    pub(super) fn fewer_checks(&self, is_unified: bool) -> Draft<'_> {
        let cause = match is_unified {
            true => "the program requires unified shared memory, so its kernels run in its own process",
            false => "kernels run on a device other than the strict CPU device",
        };
        self.draft(Kind::FewerChecks, CallSite::UNKNOWN, format!("{cause}, and their memory accesses are not checked"))
    }
}
