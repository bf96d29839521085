//! `omptarget check`: runs a program under the checker.

use crate::{
    child, launch,
    output::{self, Format, Output},
};
use anyhow::Result;
use omptarget_check_report::Options;
use omptarget_support::rank;
use std::{path::PathBuf, process::ExitStatus};

#[derive(clap::Args)]
#[command(after_help = "The status is 3 for errors, else the program's own if that is not 0, else 4 for warnings.")]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
    /// Write the report to a file ("-": standard output) [default: standard error]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    program: launch::Program,
}

pub fn main(arguments: &Arguments) -> Result<ExitStatus> {
    // In a parallel job, rank 0 has the name as it is given.
    let rank = rank::find().map(|rank| rank.in_job).filter(|&rank| rank != 0);
    let output = match &arguments.report {
        Some(pattern) => Output::open(&output::own_name(pattern, rank))?,
        None => Output::stderr(),
    };
    let options = Options {
        json: arguments.format.json,
        colour: output.palette.has_colour,
        output: Box::new(output),
        library_folder: launch::library_folder()?,
    };
    omptarget_check_report::check(arguments.program.command()?, options, child::wait_for)
}
