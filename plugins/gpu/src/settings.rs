//! The environment variables that apply to every GPU.

use omptarget_sdk::{
    Result,
    support::setting::{self, BadSetting},
};
use std::time::Duration;

/// Long enough that waking up, which takes some tens of microseconds, adds little to the waits that outlast it.
const BRIEF_SPIN: Duration = Duration::from_millis(1);

#[derive(Debug, Clone)]
pub struct Settings {
    /// `OMP_NUM_TEAMS`. It caps a `num_teams` clause too, as in LLVM.
    pub max_teams: u32,
    /// `OMP_TEAMS_THREAD_LIMIT`.
    pub max_threads: u32,
    /// `LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT`: how far a short loop may shrink its teams.
    pub min_threads: u32,
    /// `LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT`: whether a long loop stays within the default number of teams.
    pub reuse_teams: bool,
    /// `LIBOMPTARGET_SHARED_MEMORY_SIZE`: the least dynamic shared memory that a team gets.
    pub shared_bytes: u32,
    /// `LIBOMPTARGET_DEVICE_RTL_DEBUG`: bits that the device runtime reads.
    pub debug_bits: u32,
    /// `LIBOMPTARGET_STACK_SIZE`.
    pub stack_bytes: Option<u64>,
    /// `LIBOMPTARGET_HEAP_SIZE`.
    pub heap_bytes: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_teams: u32::MAX,
            max_threads: u32::MAX,
            min_threads: 32,
            reuse_teams: true,
            shared_bytes: 0,
            debug_bits: 0,
            stack_bytes: None,
            heap_bytes: None,
        }
    }
}

impl Settings {
    /// Those that hold for every device.
    pub fn read() -> Result<Self> {
        Self::read_for(None)
    }

    pub fn read_for(device_number: Option<i32>) -> Result<Self> {
        let unset = Self::default();
        // LLVM takes 0 as no limit.
        let limit =
            |name| number(setting::for_device(name, device_number), 0).map(|limit| limit.filter(|&limit| limit > 0));
        Ok(Self {
            max_teams: limit("OMP_NUM_TEAMS")?.unwrap_or(unset.max_teams),
            max_threads: limit("OMP_TEAMS_THREAD_LIMIT")?.unwrap_or(unset.max_threads),
            min_threads: number("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT", 1)?.unwrap_or(unset.min_threads),
            reuse_teams: setting::switch("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT")?.unwrap_or(unset.reuse_teams),
            shared_bytes: shared_bytes()?,
            debug_bits: number("LIBOMPTARGET_DEVICE_RTL_DEBUG", 0)?.unwrap_or(unset.debug_bits),
            stack_bytes: setting::bytes("LIBOMPTARGET_STACK_SIZE")?,
            heap_bytes: setting::bytes("LIBOMPTARGET_HEAP_SIZE")?,
        })
    }

    /// How long a thread that waits for a GPU spins before it sleeps, by `OMP_WAIT_POLICY`. `None` if it never sleeps.
    pub fn spin() -> Option<Duration> {
        match setting::text("OMP_WAIT_POLICY").map(|policy| policy.to_ascii_lowercase()).as_deref() {
            Some("active") => None,
            Some("passive") => Some(Duration::ZERO),
            _ => Some(BRIEF_SPIN),
        }
    }
}

fn number(name: &'static str, least: u64) -> Result<Option<u32>> {
    Ok(setting::number(name, least..=u32::MAX.into())?.map(|number| number as u32))
}

fn shared_bytes() -> Result<u32> {
    let name = "LIBOMPTARGET_SHARED_MEMORY_SIZE";
    let bytes = setting::bytes(name)?.unwrap_or(0);
    let too_large = |_| BadSetting { name, value: bytes.to_string(), accepts: "a size below 4 GiB".into() };
    Ok(u32::try_from(bytes).map_err(too_large)?)
}
