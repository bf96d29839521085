//! What `omptarget inspect` prints for people.

use super::{Image, Report, Runner};
use crate::text::{self, Palette, counted, printable};
use std::fmt::{Display, Write};

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A table after an empty line, or nothing if it has no rows.
fn section<const N: usize>(
    headings: [&str; N],
    figures: usize,
    rows: impl Iterator<Item = [String; N]>,
    palette: Palette,
) -> String {
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() { String::new() } else { format!("\n{}", text::table(headings, figures, &rows, palette)) }
}

fn image_row((number, image): (usize, &Image)) -> [String; 6] {
    [
        number.to_string(),
        text::bytes(image.bytes as u64),
        or_dash(image.triple.as_ref()),
        or_dash(image.architecture.as_ref()),
        or_dash(image.clang),
        image.format.clone(),
    ]
}

pub(super) fn report(report: &Report, palette: Palette) -> String {
    let Report { file, images, kernels, variables, requires, devices, obstacles } = report;
    let counts = [(images.len(), "image"), (kernels.len(), "kernel"), (variables.len(), "variable")];
    let counts = counts.map(|(count, noun)| counted(count as u64, noun)).join(", ");
    let mut out = format!("{}: {counts}\n", palette.strong(printable(file)));
    if !requires.is_empty() {
        _ = writeln!(out, "It requires {}.", requires.join(", "));
    }

    let rows = images.iter().enumerate().map(image_row);
    out += &section(["image", "size", "target", "architecture", "Clang", "format"], 2, rows, palette);
    let rows =
        kernels.iter().map(|kernel| [or_dash(kernel.line), or_dash(kernel.function.as_ref()), kernel.name.clone()]);
    out += &section(["line", "function", "kernel"], 1, rows, palette);
    let rows = variables.iter().map(|variable| [text::bytes(variable.bytes), variable.name.clone()]);
    out += &section(["size", "variable"], 1, rows, palette);

    let verdict = match devices.len() {
        0 => palette.bad("No device here can run it."),
        count => palette.good(format_args!("It can run on {} here.", counted(count as u64, "device"))),
    };
    _ = writeln!(out, "\n{verdict}");
    for Runner { device, image } in devices {
        _ = writeln!(out, "  {} ({}), with image {image}", printable(&device.uid), printable(&device.name));
    }
    out.extend(obstacles.iter().map(|obstacle| text::note(obstacle, palette)));
    out
}
