//! The profile's clock. Reading the system's is a tenth of a small construct's cost, so where that rests on the
//! processor's counter, this reads the counter itself once it has seen its rate.

use once_cell::race::OnceBox;
use std::{fs, time::Instant};

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
/// Two readings this far apart give the rate to a few parts in a million.
const CALIBRATION_NANOSECONDS: u64 = 20_000_000;
/// A reading that took longer was interrupted.
const LONGEST_READING_TICKS: u64 = 1000;
const FRACTION_BITS: u32 = 32;

fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    nanoseconds: u64,
}

impl Reading {
    fn take(began: Instant) -> Option<Self> {
        let (before, nanoseconds, after) = (ticks(), began.elapsed().as_nanos() as u64, ticks());
        (after.wrapping_sub(before) < LONGEST_READING_TICKS).then_some(Self { ticks: after, nanoseconds })
    }
}

pub struct Clock {
    began: Instant,
    /// `None` if the counter is not to be used.
    first: Option<Reading>,
    /// A later reading, and the nanoseconds for each tick in fixed point.
    rate: OnceBox<(Reading, u64)>,
}

impl Clock {
    pub fn start() -> Self {
        let has_counter = cfg!(target_arch = "x86_64") && fs::read(CLOCK_SOURCE).is_ok_and(|name| name == b"tsc\n");
        let began = Instant::now();
        let first = has_counter.then(|| (0..8).find_map(|_| Reading::take(began))).flatten();
        Self { began, first, rate: OnceBox::new() }
    }

    /// Nanoseconds since the start.
    pub fn now(&self) -> u64 {
        let Some(&(since, rate)) = self.rate.get() else { return self.read_and_calibrate() };
        since.nanoseconds
            + ((u128::from(ticks().saturating_sub(since.ticks)) * u128::from(rate)) >> FRACTION_BITS) as u64
    }

    #[inline(never)]
    fn read_and_calibrate(&self) -> u64 {
        let now = self.began.elapsed().as_nanos() as u64;
        if let Some(first) = self.first.filter(|first| now > first.nanoseconds + CALIBRATION_NANOSECONDS)
            && let Some(later) = Reading::take(self.began).filter(|later| later.ticks > first.ticks)
        {
            let rate = (u128::from(later.nanoseconds - first.nanoseconds) << FRACTION_BITS)
                / u128::from(later.ticks - first.ticks);
            _ = self.rate.set(Box::new((later, rate as u64)));
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{thread, time::Duration};

    #[test]
    fn it_keeps_the_systems_time_before_and_after_calibration() {
        const MARGIN: u64 = 50_000;
        let clock = Clock::start();
        let system = || clock.began.elapsed().as_nanos() as u64;
        for _ in 0..5 {
            let (before, now, after) = (system(), clock.now(), system());
            assert!(before < now + MARGIN && now < after + MARGIN, "{before} {now} {after}");
            thread::sleep(Duration::from_nanos(CALIBRATION_NANOSECONDS));
        }
    }
}
