//! List items whose names show that the compiler has passed something else than the program wrote.
//!
//! The runtime cannot put them right, and a rare correct program looks the same, so only the checker is told.

use super::release::release_at;
use crate::{
    abi::source,
    base::host_memory,
    device::device_table,
    events::{self, Event},
    map::{Item, MapType, WORD},
};
use omptarget_listener::{CompilerFault, ConstructKind};

#[inline(never)]
pub fn listen(event: &Event<'_>) {
    let Event::ConstructBegan { device, caller, kind, items } = *event else { return };
    let Some(table) = device_table::ready(device).map(|it| it.table()) else { return };
    let is_present = |address| table.view().contains(address);
    for parts in items.chunk_by(|a, b| a.name == b.name) {
        let fault = match (kind, parts) {
            (ConstructKind::Update, [item]) if has_lost_its_step(item) => CompilerFault::LostStep,
            (ConstructKind::EnterData, _) if parts.iter().any(|part| is_untranslated_c_ptr(part, is_present)) => {
                CompilerFault::UntranslatedCPtr
            }
            _ => continue,
        };
        events::send(&Event::Miscompiled { device, caller, fault, variable: parts[0].name });
    }
}

/// Up to Clang 22, `a[0:n:step]` may arrive as `a[0:n]`.
fn has_lost_its_step(item: &Item) -> bool {
    !item.kind.contains(MapType::STRIDED)
        && item.name.expression().is_some_and(|expression| ends_with_step(&expression))
        && release_at(item.name.address()).is_some_and(|release| release <= 22)
}

/// Whether the last subscript is `[start:length:step]`, where the step may skip elements.
fn ends_with_step(expression: &str) -> bool {
    let Some((_, subscript)) = expression.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) else {
        return false;
    };
    // A conditional operator and a qualified name have colons of their own.
    let fields: Vec<_> = subscript.split(':').map(str::trim).collect();
    let is_plain = !subscript.contains(['?', ']']) && !subscript.contains("::");
    is_plain && matches!(fields[..], [_, length, step] if length != "1" && !matches!(step, "" | "1"))
}

/// For `use_device_ptr` of a `c_ptr`, Flang passes the variable's address rather than its value.
fn is_untranslated_c_ptr(item: &Item, is_present: impl Fn(usize) -> bool) -> bool {
    let mut value = [0; WORD];
    item.kind.contains(MapType::RETURNED)
        && item.size == 0
        && source::is_fortran(item.name)
        && !is_present(item.begin)
        && host_memory::read(item.begin, &mut value).is_ok()
        && is_present(usize::from_ne_bytes(value))
}

#[cfg(test)]
mod tests {
    use super::ends_with_step;

    #[test]
    fn only_a_step_that_may_skip_elements_counts() {
        for stepping in ["a[0:4:step]", "a[0:n:2]", "s.rows[1][i:n - 1:k + 1]"] {
            assert!(ends_with_step(stepping), "{stepping}");
        }
        for other in ["a", "a[0:n]", "a[0:n:1]", "a[3:1:step]", "a[0:c ? 1 : 2]", "a[Limits::first]", "a(1:9)"] {
            assert!(!ends_with_step(other), "{other}");
        }
    }
}
