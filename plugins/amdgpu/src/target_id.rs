//! Target IDs such as `gfx90a:sramecc+:xnack-`, which say what code a GPU runs.

use omptarget_sdk::{Error, Result};
use std::fmt;

/// The processors of each generic target, by the start of their names. ROCr 6.3 loads such code but does not list it.
const FAMILIES: [(&str, &[&str]); 6] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx12-generic", &["gfx120"]),
];

/// A feature that is `None` is one that code works with and without, or that a GPU lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TargetId {
    pub(crate) processor: String,
    sramecc: Option<bool>,
    pub(crate) xnack: Option<bool>,
}

impl TargetId {
    /// The text may begin with a triple, as in `amdgcn-amd-amdhsa--gfx90a`.
    pub(crate) fn parse(text: &str) -> Self {
        let parts = text[text.find("gfx").unwrap_or(0)..].split(':');
        let feature = |name| Some(parts.clone().find_map(|part| part.strip_prefix(name))? == "+");
        let processor = parts.clone().next().unwrap_or_default().into();
        Self { processor, sramecc: feature("sramecc"), xnack: feature("xnack") }
    }

    pub(crate) fn is_generic(&self) -> bool {
        self.processor.ends_with("-generic")
    }

    /// How well this code suits a GPU that lists `targets`, its own first. Code for the very processor comes before
    /// generic code, and then the more features it fixes the better.
    pub(crate) fn rank(&self, targets: &[Self], gpu_name: &str) -> Result<i32> {
        let gpu = &targets[0];
        let members = FAMILIES.iter().filter(|(name, _)| *name == self.processor).flat_map(|(_, members)| *members);
        let has_processor = targets.iter().any(|target| target.processor == self.processor)
            || members.into_iter().any(|start| gpu.processor.starts_with(start));
        let agrees = |code: Option<bool>, gpu| code.is_none() || code == gpu;
        let has_all_but_xnack = has_processor && agrees(self.sramecc, gpu.sramecc);
        if has_all_but_xnack && agrees(self.xnack, gpu.xnack) {
            let fixed = i32::from(self.sramecc.is_some()) + i32::from(self.xnack.is_some());
            return Ok(if self.is_generic() { 1 } else { 4 } + fixed);
        }
        let alternative = match self.xnack {
            Some(wanted) if has_all_but_xnack && gpu.xnack.is_some() => {
                format!(", or run it with HSA_XNACK={}", u8::from(wanted))
            }
            _ => String::new(),
        };
        Err(Error::new(format_args!(
            "the program has code for {self}, but the GPU ({gpu_name}) is {gpu}: build it with \
             --offload-arch={}{alternative}",
            gpu.processor
        )))
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        [("sramecc", self.sramecc), ("xnack", self.xnack)].into_iter().try_for_each(|(name, state)| {
            state.map_or(Ok(()), |is_on| write!(f, ":{name}{}", if is_on { '+' } else { '-' }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(code: &str, gpu: &str) -> Result<i32> {
        let targets: Vec<_> = gpu.split(' ').map(|id| TargetId::parse(&format!("amdgcn-amd-amdhsa--{id}"))).collect();
        TargetId::parse(code).rank(&targets, "a card")
    }

    #[test]
    fn code_runs_on_its_gpus_alone() {
        let gpus = [
            "gfx90a:sramecc+:xnack-",
            "gfx90a:sramecc-:xnack+",
            "gfx942:sramecc+:xnack+",
            "gfx1100",
            "gfx1300 gfx13-generic",
        ];
        let cases: [(_, &[usize]); 10] = [
            ("gfx90a", &[0, 1]),
            ("gfx90a:xnack+", &[1]),
            ("gfx90a:sramecc+", &[0]),
            ("gfx90a:sramecc+:xnack+", &[]),
            ("gfx9-generic", &[]),
            ("gfx9-4-generic", &[2]),
            ("gfx9-4-generic:xnack-", &[]),
            ("gfx11-generic", &[3]),
            ("gfx13-generic", &[4]),
            ("gfx110", &[]),
        ];
        for (code, expected) in cases {
            let found: Vec<_> = (0..gpus.len()).filter(|&gpu| rank(code, gpus[gpu]).is_ok()).collect();
            assert_eq!(found, expected, "{code}");
        }
    }

    #[test]
    fn the_most_specific_code_wins() {
        let worst_first = ["gfx9-4-generic", "gfx9-4-generic:sramecc+:xnack+", "gfx942", "gfx942:xnack+"];
        let ranks = worst_first.map(|code| rank(code, "gfx942:sramecc+:xnack+").unwrap());
        assert!(ranks[0] > 0 && ranks.is_sorted_by(|worse, better| worse < better), "{ranks:?}");
    }

    #[test]
    fn the_setting_is_advised_only_where_it_helps() {
        let advice = |code| rank(code, "gfx90a:sramecc+:xnack-").unwrap_err().to_string();
        assert!(advice("gfx90a:xnack+").ends_with("--offload-arch=gfx90a, or run it with HSA_XNACK=1"));
        assert!(advice("gfx942:xnack+").ends_with("--offload-arch=gfx90a"));
        assert!(advice("gfx90a:sramecc-:xnack+").ends_with("--offload-arch=gfx90a"));
    }
}
