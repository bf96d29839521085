//! This process's rank in a parallel job, from its launcher's variables.

use crate::setting;

/// Each launcher's variables for the rank in the job and the rank on the node. An MPI launcher inside a Slurm
/// allocation passes on Slurm's variables, which are then its daemon's, so Slurm comes last.
const LAUNCHERS: [(&str, &str); 6] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PALS_RANKID", "PALS_LOCAL_RANKID"),
    ("PMI_RANK", "MPI_LOCALRANKID"),
    ("FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID"),
    ("SLURM_PROCID", "SLURM_LOCALID"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rank {
    pub in_job: u32,
    pub on_node: u32,
}

/// `None` outside a parallel job.
pub fn find() -> Option<Rank> {
    let number = |name| setting::text(name)?.parse().ok();
    // Slurm also gives a batch script the rank 0, though it is no task of a step.
    let is_batch_script = |name: &str| name.starts_with("SLURM") && setting::text("SLURM_STEP_ID").is_none();
    let mut launchers = LAUNCHERS.into_iter().filter(|(name, _)| !is_batch_script(name));
    launchers.find_map(|(in_job, on_node)| Some(Rank { in_job: number(in_job)?, on_node: number(on_node)? }))
}
