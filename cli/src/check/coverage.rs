//! What a run has left unchecked.

use super::report::Report;
use crate::text::counted;
use omptarget_check_findings::{Kind, Record};
use serde::Serialize;
use std::{
    ffi::{CStr, c_int},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
};

/// How the process that the command started has ended.
#[derive(Default)]
pub struct Ending {
    pub pid: u32,
    pub status: ExitStatus,
    pub interruption: Option<c_int>,
    pub has_lost_records: bool,
}

#[derive(Default)]
pub struct Processes {
    pub has_offload_code: bool,
    pub has_used_a_device: bool,
    /// The pid of each that has not reached its exit, and whether it is a forked child.
    unfinished: Vec<(u32, bool)>,
}

impl Processes {
    pub fn add(&mut self, record: &Record) {
        match *record {
            Record::Connected => self.has_offload_code = true,
            Record::DeviceStarted => self.has_used_a_device = true,
            Record::WorkBegan { pid, is_forked } => self.unfinished.push((pid, is_forked)),
            Record::WorkEnded { pid } => {
                let index = self.unfinished.iter().rposition(|process| process.0 == pid);
                index.map(|index| self.unfinished.swap_remove(index));
            }
            Record::Found { .. } => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    LostFindings,
    CutShort,
    NoDevice,
    SkippedChecks,
    /// Correct programs meet this, and so it alone leaves a check complete.
    PartialChecks,
}

#[derive(Serialize)]
pub struct Gap {
    pub cause: Cause,
    pub message: String,
    /// A suppression has accepted it.
    pub suppressed: bool,
}

fn signal_name(signal: c_int) -> String {
    // SAFETY: the C library gives a text for any number, and no other thread asks for one.
    let description = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal {signal} ({})", description.to_string_lossy())
}

pub fn gaps(report: &Report, ending: &Ending) -> Vec<Gap> {
    let mut gaps = Vec::new();
    let mut add = |cause, message| gaps.push(Gap { cause, message, suppressed: false });
    let Processes { has_offload_code, has_used_a_device, unfinished } = &report.processes;
    if ending.has_lost_records {
        add(Cause::LostFindings, "findings were lost, as the program could not write to its temporary folder".into());
    }
    if let Some(signal) = ending.status.signal().or(ending.interruption) {
        add(Cause::CutShort, format!("the run was cut short by {}", signal_name(signal)));
    } else if !ending.has_lost_records {
        // A worker commonly leaves by `_exit`, and the command's own child is known not to have been killed.
        let left = unfinished.iter().filter(|&&(pid, is_forked)| is_forked || pid == ending.pid).count();
        let processes = |count| if count == 1 { "1 process".into() } else { format!("{count} processes") };
        if unfinished.len() > left {
            add(Cause::CutShort, format!("the run was cut short in {}", processes(unfinished.len() - left)));
        }
        if left > 0 {
            add(Cause::PartialChecks, format!("{} ended without the checks at exit", processes(left)));
        }
        if *has_offload_code && !has_used_a_device && report.findings.is_empty() {
            add(Cause::NoDevice, "the program used no device, so nothing was checked".into());
        }
    }
    for (kind, cause, what) in [
        (Kind::FewerChecks, Cause::SkippedChecks, "some checks were skipped"),
        (Kind::PartialChecks, Cause::PartialChecks, "some checks stopped at their limits"),
    ] {
        let notes = report.findings.iter().filter(|finding| finding.kind == kind).count() as u64;
        if notes > 0 {
            gaps.push(Gap { cause, message: format!("{what} ({})", counted(notes, "note")), suppressed: false });
        } else if report.has_suppressed(kind) {
            gaps.push(Gap { cause, message: what.into(), suppressed: true });
        }
    }
    gaps
}
