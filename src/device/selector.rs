//! OpenMP 6.0's language for choosing devices by their traits.

use super::discovery::DeviceInfo;
use std::collections::BTreeSet;

pub const TRAITS: &str = "kind(cpu|gpu|nohost|any), vendor(NAME), arch(NAME), isa(NAME), uid(UID) or a number, \
                      combined with !, &&, || and parentheses, and perhaps followed by [INDEX] or [FIRST:COUNT:STRIDE]";
const DEEPEST: usize = 32;

/// Each method parses one construct from the text, and returns the devices that it selects, in rising order.
struct Parser<'a> {
    /// What is left, in lower case.
    text: &'a str,
    count: usize,
    /// Whether the device with an index has a trait with a value.
    has_trait: &'a dyn Fn(usize, &str, &str) -> bool,
}

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> bool {
        self.text.trim_start().strip_prefix(token).map(|rest| self.text = rest).is_some()
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.text.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        self.text = rest;
        word
    }

    fn number(&mut self) -> Option<usize> {
        self.take_while(|c| c.is_ascii_digit()).parse().ok()
    }

    fn those(&self, is_selected: impl Fn(&usize) -> bool) -> Vec<usize> {
        (0..self.count).filter(is_selected).collect()
    }

    fn separated<T>(&mut self, separator: &str, mut part: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut parts = vec![part(self)?];
        while self.take(separator) {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    /// A section applies to the whole expression before it.
    fn selector(&mut self, depth: usize) -> Option<Vec<usize>> {
        let terms = self.separated("||", |parser| parser.separated("&&", |parser| parser.operand(depth)))?;
        let selected = self.those(|index| terms.iter().any(|term| term.iter().all(|set| set.contains(index))));
        if !self.take("[") {
            return Some(selected);
        }
        let first = self.number();
        let [first, length, stride] = match self.take(":") {
            false => [first?, 1, 1],
            true => [
                first.unwrap_or(0),
                self.number().unwrap_or(usize::MAX),
                if self.take(":") { self.number()? } else { 1 },
            ],
        };
        (self.take("]") && stride > 0).then(|| selected.into_iter().skip(first).step_by(stride).take(length).collect())
    }

    fn operand(&mut self, depth: usize) -> Option<Vec<usize>> {
        let deeper = (depth < DEEPEST).then_some(depth + 1)?;
        if self.take("*") {
            return Some(self.those(|_| true));
        } else if self.take("!") {
            return self.operand(deeper).map(|excluded| self.those(|index| !excluded.contains(index)));
        } else if self.take("(") {
            return self.selector(deeper).filter(|_| self.take(")"));
        }
        let name = self.take_while(|c| c.is_ascii_alphabetic());
        if name.is_empty() {
            return self.number().map(|number| self.those(|&index| index == number));
        }
        let value = self.take("(").then(|| self.take_while(|c| c != ')').trim().trim_matches('"'))?;
        let is_known = match name {
            "kind" => ["cpu", "gpu", "fpga", "host", "nohost", "any"].contains(&value),
            _ => ["vendor", "arch", "isa", "uid"].contains(&name) && !value.is_empty(),
        };
        (is_known && self.take(")")).then(|| self.those(|&index| (self.has_trait)(index, name, value)))
    }

    fn list(mut self) -> Option<Vec<usize>> {
        self.separated(",", |parser| parser.selector(0)).filter(|_| self.text.trim().is_empty()).map(|it| it.concat())
    }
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

/// The indices of the devices that a list selects, in its order and each once. `None` if the text is no such list.
pub fn select(text: &str, infos: &[&DeviceInfo]) -> Option<Vec<usize>> {
    let has_trait = &|index: usize, name: &str, value: &str| has_trait(infos[index], name, value);
    let (mut chosen, mut seen) =
        (Parser { text: text.trim_matches('"'), count: infos.len(), has_trait }.list()?, BTreeSet::new());
    chosen.retain(|&index| seen.insert(index));
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Devices 0 to 2 are GPUs, of which the last is another vendor's; 3 and 4 are CPUs.
    fn matching(text: &str) -> Option<Vec<usize>> {
        let has = |device: usize, name: &str, value: &str| match name {
            "kind" => (value == "gpu") == (device < 3),
            _ => (value == "a") == (device < 2),
        };
        Parser { text, count: 5, has_trait: &has }.list()
    }

    #[test]
    fn selectors_combine() {
        for (text, devices) in [
            ("*", vec![0, 1, 2, 3, 4]),
            (" kind( cpu ) , 1", vec![3, 4, 1]),
            ("kind(gpu) && !vendor(a)", vec![2]),
            ("kind(cpu) || kind(gpu) && vendor(\"a\")", vec![0, 1, 3, 4]),
            ("kind(gpu)&&vendor(a)[1]", vec![1]),
            ("(kind(gpu) || 4)[1:]", vec![1, 2, 4]),
            ("*[0:2:3]", vec![0, 3]),
            ("kind(gpu)[7]", vec![]),
        ] {
            assert_eq!(matching(text), Some(devices), "{text}");
        }
        for text in ["gpu", "kind(tpu)", "kind(gpu", "kind(gpu) &", "*[]", "*[0:1:0]", "1,", &"(".repeat(9999)] {
            assert_eq!(matching(text), None, "{text}");
        }
    }
}
