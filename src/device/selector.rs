//! OpenMP 6.0's language for choosing devices by their traits.

use super::discovery::DeviceInfo;

pub const TRAITS: &str = "kind(cpu|gpu|nohost|any), vendor(NAME), arch(NAME), isa(NAME), uid(UID) or a number, \
                      combined with !, &&, || and parentheses, and perhaps followed by [INDEX] or [FIRST:COUNT:STRIDE]";
const DEEPEST: usize = 32;

pub enum Selector {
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

pub fn parse(text: &str) -> Option<Vec<Selector>> {
    let mut parser = Parser(text.trim_matches('"'));
    parser.separated(",", |parser| parser.selector(0)).filter(|_| parser.0.trim().is_empty())
}

fn has_trait(info: &DeviceInfo, name: &str, value: &str) -> bool {
    let properties = &info.properties;
    match name {
        "kind" => ["any", "nohost", properties.kind.name()].contains(&value),
        "vendor" => properties.vendor.eq_ignore_ascii_case(value),
        "uid" => info.uid().eq_ignore_ascii_case(value),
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

/// The indices of the devices that the list selects, in its order and each once.
pub fn select(list: &[Selector], infos: &[&DeviceInfo]) -> Vec<usize> {
    let has = |place: usize, name: &str, value: &str| has_trait(infos[place], name, value);
    let mut chosen = Vec::new();
    for place in list.iter().flat_map(|selector| selector.matches(infos.len(), &has)) {
        if !chosen.contains(&place) {
            chosen.push(place);
        }
    }
    chosen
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
