//! Puts an issue into words: what happened, where the data came from, and what would fix it.

mod accesses;
mod limits;
mod races;
mod refusals;
mod warnings;

use crate::{
    issue::Issue,
    region::{Names, Region, Source},
};
use omptarget_check_findings::{Finding, Instruction, Kind, Place};
use omptarget_listener::{CallSite, Name, Runtime};
use omptarget_sdk::support::objects;
use omptarget_strict::CodeLocation;

pub struct Explainer {
    pub runtime: &'static Runtime,
}

/// How a message refers to some data.
struct Subject {
    variable: Option<String>,
    /// The quoted variable, or a description.
    noun: String,
}

impl Subject {
    fn new(variable: Option<String>, otherwise: impl Into<String>) -> Self {
        Self { noun: variable.as_ref().map_or_else(|| otherwise.into(), |variable| format!("'{variable}'")), variable }
    }

    /// For a clause in a fix.
    fn item(&self) -> &str {
        self.variable.as_deref().unwrap_or("...")
    }
}

/// A finding in the making.
struct Draft<'a> {
    explainer: &'a Explainer,
    finding: Finding,
}

impl Draft<'_> {
    fn about(mut self, subject: &Subject) -> Self {
        self.finding.variable = subject.variable.clone();
        self
    }

    fn note(mut self, at: impl Into<Option<CallSite>>, text: impl Into<String>) -> Self {
        self.finding.notes.extend(at.into().map(|at| (self.explainer.place(at), text.into())));
        self
    }

    /// Notes where a region began and, if it has, ended.
    fn history(self, region: impl Into<Option<Region>>) -> Self {
        let Some(region) = region.into() else { return self };
        let noun = self.explainer.subject(&region).noun;
        let (began, ended) =
            if region.source == Source::Block { ("allocated", "freed") } else { ("mapped", "unmapped") };
        self.note(region.released, format!("{noun} was {ended} here"))
            .note(region.created, format!("{noun} was {began} here, on device {}", region.device))
    }

    fn fix(mut self, fix: impl Into<String>) -> Self {
        self.finding.fix = Some(fix.into());
        self
    }
}

fn bytes(count: usize) -> String {
    format!("{count} byte{}", if count == 1 { "" } else { "s" })
}

/// The file that an address is loaded from, and the address within that.
pub fn instruction(address: usize) -> Option<Instruction> {
    let (path, address) = objects::locate(address)?;
    // JSON holds only text.
    Some(Instruction { object: path.to_string_lossy().into_owned().into(), image: None, address })
}

pub fn device_instruction(code: CodeLocation) -> Option<Instruction> {
    let Instruction { object, address: start, .. } = instruction(code.image)?;
    Some(Instruction { object, image: Some(start..start + code.image_size as u64), address: code.offset as u64 })
}

fn stack_place(stack: &[usize]) -> Place {
    Place::Code(stack.iter().copied().filter_map(instruction).collect())
}

fn device_place(code: Option<CodeLocation>) -> Place {
    Place::Code(Vec::from_iter(code.and_then(device_instruction)))
}

impl Explainer {
    pub fn explain(&self, issue: Issue) -> Finding {
        let draft = match issue {
            Issue::Kernel { at, access, target, argument } => self.kernel_access(at, &access, target, argument),
            Issue::HostAccess { stack, address, region } => self.host_access(&stack, address, region),
            Issue::Refused { at, routine, variable, message, refusal } => {
                self.refusal(at, routine, variable, &message, refusal)
            }
            Issue::Discarded { region, offset, has_other_result } => self.discarded(region, offset, has_other_result),
            Issue::Overwritten { region, at } => self.overwritten(region, at),
            Issue::Stale { region, offset, at, last_copy } => self.stale(region, offset, at, last_copy),
            Issue::NeverReleased { region, at, entered_again, may_hold_result } => {
                self.never_released(region, at, entered_again, may_hold_result)
            }
            Issue::Miscompiled { at, fault, variable } => self.miscompiled(at, fault, variable),
            Issue::StaleHostRead { stack, read } => self.stale_host_read(&stack, read),
            Issue::Race(raced) => self.race(*raced),
            Issue::UnwrittenResult { region, at, unwritten } => self.unwritten_result(region, at, unwritten),
            Issue::Limited(limit) => self.limited(limit),
        };
        draft.finding
    }

    fn draft(&self, kind: Kind, at: CallSite, message: String) -> Draft<'_> {
        let finding = Finding { kind, place: self.place(at), variable: None, message, notes: Vec::new(), fix: None };
        Draft { explainer: self, finding }
    }

    fn place(&self, at: CallSite) -> Place {
        match at {
            CallSite::Construct(site) => self.runtime.location(site).map_or(Place::Code(Vec::new()), |location| {
                Place::Source { file: location.file, line: location.line, column: location.column }
            }),
            CallSite::Directive(address) => instruction(address).map_or(Place::Code(Vec::new()), Place::Directive),
            CallSite::Call(address) => Place::Code(Vec::from_iter(instruction(address))),
        }
    }

    fn subject(&self, region: &Region) -> Subject {
        self.subject_or(region, Name::default())
    }

    /// `alias` names a region that has no name of its own.
    fn subject_or(&self, region: &Region, alias: Name) -> Subject {
        let Names { whole, first_member, last_member, parent } = region.names;
        let [whole, first, last, parent] =
            [whole, first_member, last_member, parent].map(|name| self.runtime.expression(name));
        let members = first.zip(last).map(|(first, last)| common_owner(first, &last));
        let variable = whole.or(members).or(parent).or_else(|| self.runtime.expression(alias));
        let noun = if region.source == Source::Block { "block" } else { "mapping" };
        Subject::new(variable, format!("the {}-byte {noun}", region.size))
    }
}

/// `s` for `s.first` and `s.last`.
fn common_owner(first: String, last: &str) -> String {
    let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
    let separators = first.match_indices(['.', '%']).chain(first.match_indices("->"));
    let end = separators.map(|(index, _)| index).filter(|&index| index < shared && first != last).max();
    end.map_or_else(|| first.clone(), |end| first[..end].into())
}
