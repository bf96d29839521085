//! The waits for the device that run-ahead would remove, and what forces the others.

use super::report::{more, place_text};
use crate::text::{self, Palette, counted};
use omptarget_profile_file::{WaitCause, Waits};
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Serialize)]
pub struct Report<'a> {
    removable: u64,
    remaining: u64,
    /// Of the remaining ones, the most frequent first.
    causes: Vec<&'a Waits>,
}

fn reason(cause: WaitCause) -> &'static str {
    match cause {
        WaitCause::CopyBack => "a copy to the host",
        WaitCause::LargeUpload => "an upload too large to stage",
        WaitCause::HostMemory => "memory that the host can reach",
        WaitCause::DeviceAddress => "a device address that the program holds (see --run-ahead=all)",
        WaitCause::OtherDevice => "another device's memory",
        WaitCause::HostCall => "a kernel that may print or call the host",
        WaitCause::SharedVariable => "a 'declare target' variable that two images share",
    }
}

impl<'a> Report<'a> {
    pub fn new(waits: &'a [Waits]) -> Self {
        let (mut causes, removable): (Vec<_>, Vec<_>) = waits.iter().partition(|waits| waits.subject.cause.is_some());
        causes.sort_by_key(|waits| Reverse(waits.count));
        let sum = |list: &[&Waits]| list.iter().fold(0, |sum: u64, waits| sum.saturating_add(waits.count));
        Self { removable: sum(&removable), remaining: sum(&causes), causes }
    }

    pub fn render(&self, limit: usize, palette: Palette) -> String {
        let total = self.removable.saturating_add(self.remaining);
        if total == 0 {
            return String::new();
        }
        let (title, waits) = (palette.strong("Run-ahead"), counted(total, "wait"));
        let mut out = format!("\n{title} on a GPU would remove {} of {waits} for the device\n", self.removable);
        let cells = |&Waits { subject, count }: &&Waits| {
            let name = subject.name.clone().or(subject.routine.clone()).unwrap_or_default();
            [count.to_string(), place_text(&subject.place), name, subject.cause.map_or("", reason).into()]
        };
        let rows: Vec<_> = self.causes.iter().take(limit).map(cells).collect();
        if !rows.is_empty() {
            out += &text::table(["waits", "place", "variable", "forced by"], 1, &rows, palette);
        }
        out + &more(self.causes.len(), limit)
    }
}
