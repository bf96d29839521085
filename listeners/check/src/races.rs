//! Judges the strict device's conflicting accesses by their source lines. An atomic read or write compiles to a plain
//! load or store, so only the source tells it from one that races.

use crate::{
    explain,
    issue::{Issue, Limit, Raced},
    region::Region,
};
use omptarget_listener::{CallSite, Name};
use omptarget_sdk::support::lock::Lock;
use omptarget_strict::{CodeLocation, Race, Violation};
use omptarget_symbols::{Symbols, source};
use rustc_hash::FxHashMap;

/// What the source says of an access.
#[derive(Clone)]
struct Statement {
    line: (String, u32),
    is_atomic: bool,
    /// The variable that it assigns.
    target: Option<String>,
    /// It is the compiler's code for a `reduction` clause.
    is_reduction: bool,
}

/// A conflict of one launch, and the memory that it is about.
pub struct Suspect {
    pub at: CallSite,
    pub violation: Violation,
    pub race: Race,
    /// `None` for a variable of the kernel's own.
    pub region: Option<Region>,
    pub argument: Name,
}

#[derive(Default)]
pub struct Statements {
    /// `None` where the source is not to be had.
    known: Lock<FxHashMap<CodeLocation, Option<Statement>>>,
    /// Whether each address in an image's data is in one of the program's variables.
    variables: Lock<FxHashMap<CodeLocation, bool>>,
}

impl Statements {
    /// At most one issue for each variable. A conflict between writes says the most.
    pub fn judge(&self, mut suspects: Vec<Suspect>) -> Vec<Issue> {
        suspects.sort_by_key(|it| (!it.violation.is_write, !it.race.is_other_write));
        let (mut symbols, mut issues, mut reported) = (Symbols::default(), Vec::new(), Vec::new());
        for Suspect { at, violation, race, region, argument } in suspects {
            // The counters of a coverage build are no variables of the program's.
            if region.is_none()
                && !race.is_on_stack
                && !violation
                    .code
                    .zip(race.offset_in_image)
                    .is_some_and(|(code, offset)| self.is_variable(CodeLocation { offset, ..code }))
            {
                continue;
            }
            let statements = [violation.code, race.other_code].map(|code| self.at(code?, &mut symbols));
            let is_plain = |side: usize| match race.may_be_atomic[side] {
                true => statements[side].as_ref().map(|statement| !statement.is_atomic),
                false => Some(true),
            };
            let is_between_writes = violation.is_write && race.is_other_write;
            let is_certain = match (is_plain(0), is_plain(1)) {
                (Some(false), Some(false)) => continue,
                (Some(true), _) | (_, Some(true)) => is_between_writes,
                // An atomic read and write of one variable in a row are rare.
                _ if is_between_writes && race.is_update => true,
                _ => {
                    issues.push(Issue::Limited(Limit::RaceWithoutSource));
                    continue;
                }
            };
            let writes = statements.iter().zip([violation.is_write, race.is_other_write]);
            let writes = writes.filter_map(|(statement, is_write)| statement.as_ref().filter(|_| is_write));
            let target = writes.clone().find_map(|statement| statement.target.clone());
            let is_reduction = writes.clone().any(|statement| statement.is_reduction);
            // Each team has its own copy of a variable on the stack.
            let subject = (region.map(|region| region.address), target.clone().filter(|_| region.is_none()));
            if !reported.contains(&subject) {
                reported.push(subject);
                issues.push(Issue::Race(Box::new(Raced {
                    at,
                    violation,
                    race,
                    region,
                    argument,
                    target,
                    is_one_line: matches!(&statements, [Some(one), Some(other)] if one.line == other.line),
                    is_reduction,
                    is_certain,
                })));
            }
        }
        issues
    }

    fn at(&self, code: CodeLocation, symbols: &mut Symbols) -> Option<Statement> {
        if let Some(known) = self.known.lock().get(&code) {
            return known.clone();
        }
        let statement = read(code, symbols);
        self.known.lock().insert(code, statement.clone());
        statement
    }

    fn is_variable(&self, data: CodeLocation) -> bool {
        let known = self.variables.lock().get(&data).copied();
        known.unwrap_or_else(|| {
            let is_variable = explain::device_instruction(data)
                .is_some_and(|it| omptarget_symbols::is_in_variable(&it.object, it.image, it.address));
            self.variables.lock().insert(data, is_variable);
            is_variable
        })
    }

    /// A library has gone, and another may take its addresses.
    pub fn forget_addresses(&self) {
        self.known.lock().clear();
        self.variables.lock().clear();
    }

    /// If this is true in a forked child, the lock is never released.
    pub fn is_locked(&self) -> bool {
        self.known.is_locked() || self.variables.is_locked()
    }
}

fn read(code: CodeLocation, symbols: &mut Symbols) -> Option<Statement> {
    let instruction = explain::device_instruction(code)?;
    let line = symbols.lines(&instruction.object, instruction.image, instruction.address).into_iter().next()?;
    let text = source::text_of(&line.file, line.line)?;
    let reduced = source::reduced_variable(&text);
    Some(Statement {
        line: (line.file.clone(), line.line),
        is_atomic: source::is_atomic(&line.file, line.line),
        is_reduction: reduced.is_some(),
        target: reduced.or_else(|| source::assigned_variable(&text, line.column)).map(String::from),
    })
}
