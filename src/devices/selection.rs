//! OpenMP 6.0's choice of devices by their traits: `OMP_AVAILABLE_DEVICES` and `OMP_DEFAULT_DEVICE`.

use super::{roster, survey::Offer};
use crate::{config::or_warn, libomp};
use omptarget_support::{
    message, rank,
    setting::{self, Setting},
};
use once_cell::sync::Lazy;
use std::sync::atomic::{AtomicUsize, Ordering};

const TRAITS: &str = "kind(cpu|gpu|nohost|any), vendor(NAME), arch(NAME), isa(NAME), uid(UID) or a number, \
                      combined with !, &&, || and parentheses, and perhaps followed by [INDEX] or [FIRST:COUNT:STRIDE]";
const DEEPEST: usize = 32;

enum Selector {
    Every,
    Number(usize),
    Trait(String, String),
    Not(Box<Selector>),
    All(Vec<Selector>),
    Any(Vec<Selector>),
    /// First, count and stride among the devices that match.
    Section(Box<Selector>, [usize; 3]),
}

/// The text that is left, in lower case.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn number(&mut self) -> Option<usize> {
        self.take_while(|c| c.is_ascii_digit()).parse().ok()
    }

    fn separated(
        &mut self,
        separator: &str,
        mut part: impl FnMut(&mut Self) -> Option<Selector>,
    ) -> Option<Vec<Selector>> {
        let mut parts = vec![part(self)?];
        while self.take(separator) {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    /// A section applies to the whole expression before it.
    fn selector(&mut self, depth: usize) -> Option<Selector> {
        let conjunction = |parser: &mut Self| parser.separated("&&", |parser| parser.operand(depth)).map(Selector::All);
        let selector = Selector::Any(self.separated("||", conjunction)?);
        if !self.take("[") {
            return Some(selector);
        }
        let first = self.number();
        let section = match self.take(":") {
            false => [first?, 1, 1],
            true => [
                first.unwrap_or(0),
                self.number().unwrap_or(usize::MAX),
                if self.take(":") { self.number()? } else { 1 },
            ],
        };
        (self.take("]") && section[2] > 0).then(|| Selector::Section(Box::new(selector), section))
    }

    fn operand(&mut self, depth: usize) -> Option<Selector> {
        let deeper = (depth < DEEPEST).then_some(depth + 1)?;
        if self.take("*") {
            return Some(Selector::Every);
        } else if self.take("!") {
            return Some(Selector::Not(Box::new(self.operand(deeper)?)));
        } else if self.take("(") {
            return self.selector(deeper).filter(|_| self.take(")"));
        }
        let name = self.take_while(|c| c.is_ascii_alphabetic());
        if name.is_empty() {
            return self.number().map(Selector::Number);
        }
        let value = self.take("(").then(|| self.take_while(|c| c != ')').trim().trim_matches('"'))?;
        let is_known = match name {
            "kind" => ["cpu", "gpu", "fpga", "host", "nohost", "any"].contains(&value),
            _ => ["vendor", "arch", "isa", "uid"].contains(&name) && !value.is_empty(),
        };
        (is_known && self.take(")")).then(|| Selector::Trait(name.into(), value.into()))
    }
}

fn parse(text: &str) -> Option<Vec<Selector>> {
    let mut parser = Parser(text.trim_matches('"'));
    parser.separated(",", |parser| parser.selector(0)).filter(|_| parser.0.trim().is_empty())
}

fn has_trait(offer: &Offer, name: &str, value: &str) -> bool {
    let properties = &offer.properties;
    match name {
        "kind" => matches!((value, properties.is_cpu()), ("any" | "nohost", _) | ("cpu", true) | ("gpu", false)),
        "vendor" => properties.vendor.eq_ignore_ascii_case(value),
        "uid" => offer.uid().eq_ignore_ascii_case(value),
        _ => properties.architecture.eq_ignore_ascii_case(value),
    }
}

impl Selector {
    /// The places, of `count`, that match. `has` tells whether a place has a trait.
    fn matches(&self, count: usize, has: &dyn Fn(usize, &str, &str) -> bool) -> Vec<usize> {
        let inner = match self {
            Self::Every | Self::Number(_) | Self::Trait(..) => &[],
            Self::Not(inner) | Self::Section(inner, _) => std::slice::from_ref(&**inner),
            Self::All(parts) | Self::Any(parts) => parts,
        };
        let sets: Vec<Vec<usize>> = inner.iter().map(|part| part.matches(count, has)).collect();
        let wanted = |place: &usize| match self {
            Self::Every => true,
            Self::Number(number) => place == number,
            Self::Trait(name, value) => has(*place, name, value),
            Self::Not(_) => !sets[0].contains(place),
            Self::All(_) => sets.iter().all(|set| set.contains(place)),
            Self::Any(_) => sets.iter().any(|set| set.contains(place)),
            Self::Section(_, [first, length, stride]) => {
                sets[0].iter().skip(*first).step_by(*stride).take(*length).any(|p| p == place)
            }
        };
        (0..count).filter(wanted).collect()
    }
}

/// The places of the offers that the list selects, in its order and each once.
fn select(list: &[Selector], offers: &[&Offer]) -> Vec<usize> {
    let has = |place: usize, name: &str, value: &str| has_trait(offers[place], name, value);
    let mut chosen = Vec::new();
    for place in list.iter().flat_map(|selector| selector.matches(offers.len(), &has)) {
        if !chosen.contains(&place) {
            chosen.push(place);
        }
    }
    chosen
}

/// The offers that the program may use, in the order of their numbers; or why there is none.
pub fn available(offers: &[Offer]) -> Result<Vec<&Offer>, String> {
    const NAME: &str = "OMP_AVAILABLE_DEVICES";
    static LIST: Lazy<Option<Vec<Selector>>> =
        Lazy::new(|| or_warn(setting::read(NAME, || format!("a list of * or {TRAITS}"), parse)));
    let offers: Vec<&Offer> = offers.iter().collect();
    let Some(list) = &*LIST else { return Ok(bound(offers)) };
    let chosen: Vec<&Offer> = select(list, &offers).into_iter().map(|place| offers[place]).collect();
    if chosen.is_empty() {
        Err(format!("{NAME} selects none of the {} devices", offers.len()))
    } else {
        Ok(bound(chosen))
    }
}

/// `LIBOMPTARGET_BIND` leaves a process one device, by its rank on the node: an accelerator, if there is any.
fn bound(mut offers: Vec<&Offer>) -> Vec<&Offer> {
    static IS_WANTED: Lazy<bool> = Lazy::new(|| or_warn(setting::switch("LIBOMPTARGET_BIND")).unwrap_or(false));
    if !*IS_WANTED {
        return offers;
    }
    if offers.iter().any(|offer| !offer.properties.is_cpu()) {
        offers.retain(|offer| !offer.properties.is_cpu());
    }
    let place = rank::find().map_or(0, |rank| rank.on_node as usize).checked_rem(offers.len());
    // A library that comes later brings no second device.
    place.filter(|_| roster::seats().next().is_none()).map(|place| offers[place]).into_iter().collect()
}

enum DefaultDevice {
    Number,
    /// A bad value, of which libomp need not warn again.
    Ignored,
    Initial,
    Invalid,
    Traits(Vec<Selector>),
}

const DEFAULT_DEVICE: &str = "OMP_DEFAULT_DEVICE";

fn default_device_setting() -> Setting<DefaultDevice> {
    let parse = |text: &str| match text {
        "initial" => Some(DefaultDevice::Initial),
        "invalid" => Some(DefaultDevice::Invalid),
        _ => text.parse::<u32>().ok().map(|_| DefaultDevice::Number).or_else(|| parse(text).map(DefaultDevice::Traits)),
    };
    setting::read(DEFAULT_DEVICE, || format!("initial, invalid, {TRAITS}"), parse)
}

/// libomp owns the default device and reads only a number, so other forms are turned into one before it starts.
/// Called whenever a binary has registered, since that may bring more devices.
pub fn choose_default_device() {
    /// Past every device and the host, and within what libomp takes.
    const NO_SUCH_DEVICE: usize = i32::MAX as usize;
    static SETTING: Lazy<Option<DefaultDevice>> = Lazy::new(|| {
        default_device_setting().transpose().map(|read| or_warn(read.map(Some)).unwrap_or(DefaultDevice::Ignored))
    });
    static CHOSEN: AtomicUsize = AtomicUsize::new(usize::MAX);
    let number = match &*SETTING {
        None | Some(DefaultDevice::Number) => return,
        Some(DefaultDevice::Ignored) => 0,
        Some(DefaultDevice::Initial) => roster::count(),
        Some(DefaultDevice::Invalid) => NO_SUCH_DEVICE,
        Some(DefaultDevice::Traits(list)) => {
            let offers: Vec<&Offer> = roster::seats().take(roster::count()).map(|seat| &seat.offer).collect();
            select(list, &offers).first().copied().unwrap_or(NO_SUCH_DEVICE)
        }
    };
    if CHOSEN.swap(number, Ordering::Relaxed) == number {
        return;
    }
    if number == NO_SUCH_DEVICE && matches!(*SETTING, Some(DefaultDevice::Traits(_))) {
        message::warning(format_args!("{DEFAULT_DEVICE} matches none of the {} devices", roster::count()));
    }
    // SAFETY: the variable exists, so its entry is replaced in one store; no reader sees the list change.
    unsafe { std::env::set_var(DEFAULT_DEVICE, number.to_string()) };
    libomp::set_default_device(number as i32);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Places 0 to 2 are GPUs, of which the last is another vendor's; 3 and 4 are CPUs.
    fn matching(text: &str) -> Option<Vec<usize>> {
        let has = |place: usize, name: &str, value: &str| match name {
            "kind" => (value == "gpu") == (place < 3),
            _ => (value == "a") == (place < 2),
        };
        Some(parse(text)?.iter().flat_map(|selector| selector.matches(5, &has)).collect())
    }

    #[test]
    fn selectors_combine() {
        for (text, places) in [
            ("*", vec![0, 1, 2, 3, 4]),
            (" kind( cpu ) , 1", vec![3, 4, 1]),
            ("kind(gpu) && !vendor(a)", vec![2]),
            ("kind(cpu) || kind(gpu) && vendor(\"a\")", vec![0, 1, 3, 4]),
            ("kind(gpu)&&vendor(a)[1]", vec![1]),
            ("(kind(gpu) || 4)[1:]", vec![1, 2, 4]),
            ("*[0:2:3]", vec![0, 3]),
            ("kind(gpu)[7]", vec![]),
        ] {
            assert_eq!(matching(text), Some(places), "{text}");
        }
        for text in ["gpu", "kind(tpu)", "kind(gpu", "kind(gpu) &", "*[]", "*[0:1:0]", "1,", &"(".repeat(9999)] {
            assert_eq!(matching(text), None, "{text}");
        }
    }
}
