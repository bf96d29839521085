//! Lets MPI reach the strict device's memory, as an MPI that is built for GPUs reaches a GPU's.
//!
//! MPI also hands buffers to the system and to other ranks, where no fault would tell. So the program's calls are
//! redirected, and each first exposes the blocks that its arguments point into.

use memmap2::Mmap;
use object::{Object as _, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use omptarget_sdk::support::{lock::Lock, objects};
use std::{
    collections::BTreeSet,
    ffi::{CStr, CString},
    fs::File,
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A routine that takes a buffer has one of these in its name.
const VERBS: [&str; 17] = [
    "send",
    "recv",
    "bcast",
    "reduce",
    "gather",
    "scatter",
    "alltoall",
    "scan",
    "_put",
    "_rput",
    "_get",
    "_rget",
    "accumulate",
    "fetch_and_op",
    "compare_and_swap",
    "pack",
    "file_",
];
/// The buffers of every routine are among its first arguments.
const BUFFER_ARGUMENTS: usize = 6;
const LIBRARY_PREFIXES: [&str; 2] = ["libmpi", "libpmpi"];
const MAX_ROUTINES: usize = 512;

static ROUTINES: [AtomicUsize; MAX_ROUTINES] = [const { AtomicUsize::new(0) }; _];
/// The load addresses of the objects whose calls have been redirected.
static REDIRECTED: Lock<BTreeSet<usize>> = Lock::new(BTreeSet::new());

macro_rules! with_words {
    ($($word:ident)*) => {
        /// No routine takes more words, and the calling conventions let one ignore the words that it does not take.
        type Routine = extern "C" fn($($word: usize),*) -> usize;

        extern "C" fn call<const HIGH: usize, const LOW: usize>($($word: usize),*) -> usize {
            forward(HIGH * 32 + LOW, [$($word),*])
        }

        #[inline(never)]
        fn forward(index: usize, words: [usize; 16]) -> usize {
            words[..BUFFER_ARGUMENTS].iter().for_each(|&word| _ = omptarget_strict::expose_to_host(word));
            let [$($word),*] = words;
            // SAFETY: `stand_in` stored a routine's address before it gave out the `call` that passes this index.
            unsafe { mem::transmute::<usize, Routine>(ROUTINES[index].load(Relaxed))($($word),*) }
        }
    };
}

with_words!(a b c d e f g h i j k l m n o p);

macro_rules! calls {
    ($($high:literal)*) => {
        [$(calls!($high: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)),*]
    };
    ($high:literal: $($low:literal)*) => { [$(call::<$high, $low>),*] };
}

static CALLS: [[Routine; 32]; MAX_ROUTINES / 32] = calls!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

fn stand_in(routine: usize) -> Option<Routine> {
    let holds = |slot: &AtomicUsize| {
        slot.compare_exchange(0, routine, Relaxed, Relaxed).map_or_else(|held| held == routine, |_| true)
    };
    ROUTINES.iter().position(holds).map(|index| CALLS.as_flattened()[index])
}

fn takes_buffers(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let routine = name.strip_prefix('p').unwrap_or(&name).strip_prefix("mpi");
    routine.is_some_and(|routine| routine.starts_with('_') && VERBS.iter().any(|verb| routine.contains(verb)))
}

fn is_mpi(path: &CStr) -> bool {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    LIBRARY_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Whether the code is in an MPI library. A datatype may lead MPI to a buffer that was no argument.
pub fn holds(code: usize) -> bool {
    objects::at(code, |object| is_mpi(object.name)) == Some(true)
}

/// Redirects the calls of the objects that have been loaded since the last time.
pub fn redirect_calls() {
    // A big-endian POWER slot holds a whole function descriptor.
    if cfg!(target_abi = "elfv1") || objects::find_map(|object| is_mpi(object.name).then_some(())).is_none() {
        return;
    }
    for (bias, span) in objects::filter_map(|object| Some((object.bias, object.span()))) {
        if !REDIRECTED.lock().insert(span.start) {
            continue;
        }
        for (name, offset) in imported_routines(span.start).unwrap_or_default() {
            // An executable that takes a routine's address gives it one of its own, which leads through the slot.
            if let Some(call) = objects::symbol(&name).filter(|routine| !span.contains(routine)).and_then(stand_in) {
                // SAFETY: the loader has written the slot itself, and a thread that reads it meanwhile gets either of
                // two functions that take the routine's arguments.
                drop(unsafe { objects::patch_word(bias.wrapping_add(offset), call as usize) });
            }
        }
    }
}

/// Each slot of the object at an address that leads to a routine with buffers, as an offset, and the routine's name.
fn imported_routines(address: usize) -> Option<Vec<(CString, usize)>> {
    // SAFETY: the file is a loaded object's, which the process relies on not to change.
    let bytes = unsafe { Mmap::map(&File::open(objects::path_of(address)?).ok()?) }.ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let symbols = file.dynamic_symbol_table()?;
    let routines = file.dynamic_relocations()?.filter_map(|(offset, relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = symbols.symbol_by_index(index).ok().filter(|it| it.is_undefined() && relocation.addend() == 0)?;
        let is_function = symbol.kind() == object::SymbolKind::Text || symbol.kind() == object::SymbolKind::Unknown;
        let name = symbol.name().ok().filter(|&name| is_function && takes_buffers(name))?;
        Some((CString::new(name).ok()?, offset as usize))
    });
    Some(routines.collect())
}
