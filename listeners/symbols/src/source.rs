//! The text of source files.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

/// The numbered lines of a file, from one of them on.
fn lines_from(file: &str, first: u32) -> impl Iterator<Item = (u32, String)> {
    // Opening a pipe, such as /dev/stdin, could wait for ever.
    let file = Path::new(file).is_file().then(|| File::open(file).ok()).flatten();
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    let numbered = (1..).zip(lines).skip_while(move |(number, _)| *number < first);
    numbered.map(|(number, text)| (number, String::from_utf8_lossy(&text).trim_end().into()))
}

pub fn text_of(file: &str, line: u32) -> Option<String> {
    lines_from(file, line).next().map(|(_, text)| text)
}

/// The line and column of the first Fortran `target` construct at a line or soon after it.
pub(crate) fn directive_from(file: &str, line: u32) -> Option<(u32, u32)> {
    const FARTHEST_LINES: usize = 20;
    let column = |text: String| {
        let name = text.trim_start().get(1..)?.strip_prefix("$omp")?.trim_start();
        name.starts_with("target").then(|| (text.len() - name.len()) as u32 + 1)
    };
    let mut lines = lines_from(file, line).take(FARTHEST_LINES);
    lines.find_map(|(number, text)| Some((number, column(text.to_ascii_lowercase())?)))
}

/// Whether the statement at a line names an atomic operation, or follows an `atomic` directive.
pub fn is_atomic(file: &str, line: u32) -> bool {
    const FARTHEST_LINES: u32 = 8;
    let lines = lines_from(file, line.saturating_sub(FARTHEST_LINES)).take_while(|(number, _)| *number <= line);
    let lines: Vec<_> = lines.map(|(_, text)| text.trim().to_ascii_lowercase()).collect();
    ends_in_atomic(&lines)
}

/// The lines are trimmed, and in lower case.
fn ends_in_atomic(lines: &[String]) -> bool {
    let Some((own, before)) = lines.split_last() else { return false };
    let is_comment =
        |text: &str| ["//", "/*", "* ", "!"].iter().any(|start| text.starts_with(start)) && !text.starts_with("!$");
    // The search ends at the statement before.
    let mut open = before.iter().rev().filter(|text| !text.is_empty() && !is_comment(text)).take_while(|text| {
        let is_fortran_statement =
            text.contains('=') && !text.ends_with(['&', '=', ',', '(', '{']) && !text.starts_with(['#', '!']);
        !text.ends_with([';', '}']) && !is_fortran_statement
    });
    let code = own.split("//").next().unwrap_or_default();
    let code = code.split(" ! ").next().unwrap_or_default();
    code.contains("atomic") || open.any(|text| text.contains("atomic") && !text.contains("end atomic"))
}

/// The first variable of a directive's `reduction` clause.
pub fn reduced_variable(text: &str) -> Option<&str> {
    let lower = text.to_ascii_lowercase();
    let clause = lower.find("reduction").filter(|_| text.trim_start().starts_with(['#', '!']))?;
    leading_name(text[clause..].split_once(':')?.1.trim_start())
}

/// The variable that a statement assigns, without its subscripts. Clang gives the operator's column, and Flang the
/// statement's.
pub fn assigned_variable(text: &str, column: u32) -> Option<&str> {
    let is_operator = |&index: &usize| {
        let (before, rest) = text.as_bytes().split_at(index);
        let is_comparison = rest.starts_with(b"==") || before.last().is_some_and(|last| b"=<>!".contains(last));
        rest.starts_with(b"++") || rest.starts_with(b"--") || rest[0] == b'=' && !is_comparison
    };
    let start = (column.saturating_sub(1) as usize).min(text.len());
    let operator = (start..text.len()).chain(0..start).find(is_operator)?;
    let mut before = text[..operator].trim_end_matches(['+', '-', '*', '/', '%', '&', '|', '^']).trim_end();
    if !text[operator..].starts_with('=') && !before.ends_with(|last| is_in_name(last) || last == ']') {
        return leading_name(&text[operator + 2..]);
    }
    // Back over subscripts and members, to the variable that they belong to.
    loop {
        let mut depth = 0;
        let name_end = before.rfind(|character| {
            depth += i32::from(matches!(character, ']' | ')')) - i32::from(matches!(character, '[' | '('));
            depth == 0 && is_in_name(character)
        })?;
        let outer = before[..=name_end].trim_end_matches(is_in_name);
        match outer.strip_suffix(['.', '%']).or_else(|| outer.strip_suffix("->")) {
            Some(owner) => before = owner,
            None => return leading_name(&text[outer.len()..]),
        }
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn leading_name(text: &str) -> Option<&str> {
    text.split(|character| !is_in_name(character)).next().filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_assigned_variable_is_found_from_either_compilers_column() {
        for (text, column, name) in [
            ("for (int i = 0; i < n; i++) sum += a[i];", 33, "sum"),
            ("for (j = 0; j <= n; j++)", 22, "j"),
            ("for (j = 0; j <= n; ++j)", 21, "j"),
            ("  work[k[i] + 1].x = 2;", 20, "work"),
            ("  if (a(i) >= t) cell%mass(i, j) = 1", 3, "cell"),
            ("é; p->total *= 2;", 99, "p"),
        ] {
            assert_eq!(assigned_variable(text, column), Some(name), "{text}");
        }
        assert_eq!(assigned_variable("call(x);", 1), None);
        assert_eq!(reduced_variable("!$OMP parallel do REDUCTION(max: top, b)"), Some("top"));
    }

    #[test]
    fn an_atomic_directive_applies_to_the_next_statement_only() {
        let is_atomic = |text: &str| ends_in_atomic(&text.lines().map(String::from).collect::<Vec<_>>());
        assert!(is_atomic("#pragma omp atomic write\n// why\n\nx = i;"));
        assert!(is_atomic("!$omp atomic &\n!$omp write\nx = &\ni"));
        assert!(is_atomic("__atomic_store_n(&x, i, 0);"));
        assert!(!is_atomic("#pragma omp atomic\nn++;\nx = i;"));
        assert!(!is_atomic("!$omp atomic\nn = n + 1\nx = i"));
        assert!(!is_atomic("n = n + 1\n!$omp end atomic\nx = i"));
        assert!(!is_atomic("// not atomic\nx = i;"));
    }
}
