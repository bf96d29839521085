//! How evenly the ranks of a job share its work.

use super::merge::Merged;
use crate::text::{self, Palette};
use omptarget_profile_file::{Cost, Operation};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Default)]
struct Share {
    kernels: Cost,
    copies: Cost,
    peak_bytes: u64,
}

type Figure = (&'static str, fn(&Share) -> u64, fn(u64) -> String);

const FIGURES: [Figure; 5] = [
    ("kernel nanoseconds", |share| share.kernels.nanoseconds, text::time),
    ("kernels", |share| share.kernels.count, |count| count.to_string()),
    ("copied bytes", |share| share.copies.bytes, text::bytes),
    ("copies", |share| share.copies.count, |count| count.to_string()),
    ("peak memory bytes", |share| share.peak_bytes, text::bytes),
];

#[derive(Serialize)]
struct Extreme {
    rank: u32,
    value: u64,
}

#[derive(Serialize)]
pub struct Spread {
    measure: String,
    least: Extreme,
    mean: u64,
    most: Extreme,
    /// The most over the mean, which is 1 for an even share.
    imbalance: f64,
}

/// Empty unless there are several ranks, and each one's share is known.
pub fn spreads(merged: &Merged) -> Vec<Spread> {
    let mut ranks = BTreeMap::<u32, Share>::new();
    for (process, totals) in merged.summary.processes.iter().zip(&merged.shares) {
        let Some(rank) = process.rank else { continue };
        let Some(totals) = totals else { return Vec::new() };
        let share = ranks.entry(rank).or_default();
        for (operation, &cost) in totals {
            match operation {
                Operation::Kernel => share.kernels += cost,
                Operation::Allocation => {}
                _ => share.copies += cost,
            }
        }
        share.peak_bytes = process.peak_memory.iter().map(|peak| peak.bytes).fold(share.peak_bytes, u64::max);
    }
    let spread = |&(name, figure, _): &Figure| {
        let values = || ranks.iter().map(|(&rank, share)| Extreme { rank, value: figure(share) });
        let (least, most) = (values().min_by_key(|it| it.value)?, values().max_by_key(|it| it.value)?);
        let mean = values().map(|it| it.value as f64).sum::<f64>() / ranks.len() as f64;
        let imbalance = if most.value == 0 { 1.0 } else { most.value as f64 / mean };
        Some(Spread { measure: name.replace(' ', "_"), least, mean: mean.round() as u64, most, imbalance })
    };
    FIGURES.iter().filter(|_| ranks.len() > 1).filter_map(spread).collect()
}

pub fn render(spreads: &[Spread], palette: Palette) -> String {
    let cells = |(spread, &(name, _, show)): (&Spread, &Figure)| {
        let extreme = |it: &Extreme| format!("{} (rank {})", show(it.value), it.rank);
        let name = name.replace(" nanoseconds", " time").replace("memory bytes", "memory");
        [extreme(&spread.least), show(spread.mean), extreme(&spread.most), format!("{:.2}", spread.imbalance), name]
    };
    let rows: Vec<_> = spreads.iter().zip(&FIGURES).filter(|(spread, _)| spread.most.value > 0).map(cells).collect();
    if rows.is_empty() {
        return String::new();
    }
    let table = text::table(["least", "mean", "most", "most/mean", "of a rank"], 4, &rows, palette);
    format!("\n{}\n{table}", palette.strong("Imbalance between ranks"))
}
