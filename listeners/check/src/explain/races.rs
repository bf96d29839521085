//! Teams or threads that use the same data without synchronising.

use super::{Draft, Explainer, Subject, device_place};
use crate::issue::Raced;
use omptarget_check_findings::Kind;

/// The largest scalar is a complex `long double`, but two or three `double`s are more often an array.
const SCALAR_BYTES: usize = 8;

impl Explainer {
    pub(super) fn race(&self, raced: Raced) -> Draft<'_> {
        let Raced { at, violation, race, region, argument, target, is_one_line, is_reduction, is_certain } = raced;
        let mapped = region.map(|region| self.subject_or(&region, argument));
        // A method's kernel reaches its members through `this`, which says less than the statement does.
        let is_member = mapped.as_ref().is_some_and(|mapped| mapped.item().starts_with("this[")) && target.is_some();
        let subject = match mapped {
            Some(mapped) if mapped.variable.is_some() && !is_member || target.is_none() => mapped,
            _ => Subject::new(target, "a local variable"),
        };
        let (name, item) = (&subject.noun, subject.item());
        let (member, construct) = if race.is_between_teams { ("team", "teams") } else { ("thread", "parallel") };
        let is_array = !is_member && region.is_some_and(|region| region.size > SCALAR_BYTES);
        let offset = region.filter(|_| is_array).map(|region| violation.address - region.address);
        let offset = offset.map_or(String::new(), |offset| format!(" at offset {offset}"));
        let is_between_writes = violation.is_write && race.is_other_write;
        let message = match is_between_writes {
            true => format!("several {member}s write {name}{offset} without synchronising"),
            false => format!("one {member} reads {name}{offset} while another may write it"),
        };
        let fix = match (is_between_writes, race.is_update, is_array) {
            _ if is_reduction => format!("give the {construct} construct the same reduction clause"),
            (true, true, false) => {
                format!("reduction(+: {item}) with the loop's own operator, or omp atomic on the update")
            }
            (true, true, true) => {
                format!("omp atomic on the update, or reduction(+: {item}) with the loop's own operator")
            }
            (true, false, false) => {
                format!("private({item}), or declare it inside the loop; lastprivate keeps the last value")
            }
            (true, false, true) => {
                let whole = item.split(['[', '(']).next().unwrap_or_default();
                format!("private({whole}) if it is a work array, or let each iteration write elements of its own")
            }
            (false, ..) if race.is_between_teams => {
                "write the results to another array, or split the kernel in two".into()
            }
            (false, ..) => "a barrier between the write and the read, or write the results to another array".into(),
        };
        let kind = if is_certain { Kind::DataRace } else { Kind::PossibleRace };
        let mut draft = self.draft(kind, at, message).about(&subject).fix(fix);
        let verb = |is_write| if is_write { "writes" } else { "reads" };
        draft
            .finding
            .notes
            .push((device_place(violation.code), format!("one {member} {} it here", verb(violation.is_write))));
        if !is_one_line {
            draft
                .finding
                .notes
                .push((device_place(race.other_code), format!("another {} it here", verb(race.is_other_write))));
        }
        draft
    }
}
