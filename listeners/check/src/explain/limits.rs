//! Checks that did not apply, or that ended early.

use super::{Draft, Explainer};
use crate::issue::Limit;
use omptarget_check_findings::Kind::{FewerChecks, PartialChecks};
use omptarget_listener::CallSite;
use omptarget_strict::Limits;

impl Explainer {
    pub(super) fn limited(&self, limit: Limit) -> Draft<'_> {
        let (kind, message) = match limit {
            Limit::UnifiedMemory => (
                FewerChecks,
                "the program requires unified shared memory, so its kernels run in its own process, and their memory \
                 accesses are not checked",
            ),
            Limit::OtherDevice => (
                FewerChecks,
                "kernels run on a device other than the strict CPU device, and their memory accesses are not checked",
            ),
            Limit::Device(Limits::UNTRACEABLE) => (
                FewerChecks,
                "some kernels cannot be traced, so races and bad reads were not looked for in them: tracing needs \
                 x86-64, executable memory, and device code that catches no exceptions",
            ),
            Limit::Device(Limits::ON_LIBOMP) => (
                FewerChecks,
                "some kernels run on libomp's threads, as those with tasks do, so races were not looked for in them",
            ),
            Limit::Device(Limits::UNGUARDED_BLOCKS) => (
                PartialChecks,
                "there were too many live blocks for all to have guard pages, so some overruns can be missed",
            ),
            Limit::Device(Limits::UNPOISONED_BLOCKS) => {
                (PartialChecks, "unwritten bytes were not looked for in blocks over 256 MiB")
            }
            Limit::Device(Limits::REUSED_BLOCKS) => {
                (PartialChecks, "freed blocks were reused to save time, so a use after free can be missed")
            }
            Limit::Device(Limits::ACCESSES) => {
                (PartialChecks, "some long loops were traced only in part, so a bad read late in them can be missed")
            }
            Limit::Device(_) => {
                (PartialChecks, "races and bad reads were looked for in a sample of the launches or iterations")
            }
            Limit::Comparisons => {
                (PartialChecks, "stale data and discarded results were looked for in a sample of the constructs")
            }
            Limit::HostWatch => (PartialChecks, "the host's reads of old copies were watched for only part of the run"),
            Limit::NoHostWatch => (
                PartialChecks,
                "the host's reads of old copies were not watched: that needs x86-64, no debugger, and protection keys \
                 if the program has threads",
            ),
            Limit::RaceWithoutSource => (
                PartialChecks,
                "threads share data through accesses that may be atomic or a race: only -g and the source file can tell",
            ),
        };
        self.draft(kind, CallSite::UNKNOWN, message.into())
    }
}
