//! Racing constructs, under every schedule of their threads that has few enough preemptions.
//!
//! Threads may switch before each shard is locked and before each piece of the device's work. The locks are the real
//! ones, which loom does not see, so this checks the order of steps and not that of memory.

use super::{
    arrays::{host_origin, name_of},
    device::{Directive, Machine, System, Traits, UNWRITTEN, WORD},
    programs::GRANULE,
};
use crate::{
    abi::decode::Clauses,
    map::{Item, MapType, Plan, Rules},
};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

pub mod schedule {
    use loom::sync::atomic::{AtomicUsize, Ordering};
    use omptarget_support::lock::Backoff;
    use std::{
        cell::{Cell, RefCell},
        rc::Rc,
    };

    /// Two threads that wait for a third could take turns for ever. After so many pauses a schedule runs on fairly.
    const EXPLORED_PAUSES: usize = 3;

    thread_local! {
        /// All of a model's threads run on the test's. Each step writes this, so loom tries them in any order.
        static CLOCK: RefCell<Option<Rc<AtomicUsize>>> = const { RefCell::new(None) };
        static PAUSES: Cell<usize> = const { Cell::new(0) };
    }

    pub(super) fn modelled(race: impl FnOnce()) {
        CLOCK.set(Some(Rc::default()));
        PAUSES.set(0);
        race();
        CLOCK.set(None);
    }

    pub fn is_modelled() -> bool {
        CLOCK.with_borrow(Option::is_some)
    }

    pub fn point() {
        if let Some(clock) = CLOCK.with_borrow(Clone::clone) {
            clock.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn pause(backoff: &mut Backoff) {
        if !is_modelled() {
            return backoff.pause();
        }
        if PAUSES.replace(PAUSES.get() + 1) == EXPLORED_PAUSES {
            loom::skip_branch();
        }
        loom::thread::yield_now();
        point();
    }
}

/// Offsets of words in neighbouring granules, and so in different shards. `STRUCT` is two pointers.
const X: usize = GRANULE - 4 * WORD;
const STRUCT: usize = GRANULE - 2 * WORD;
const Y: usize = GRANULE;
const TO_FROM: MapType = MapType::TO.union(MapType::FROM);

const RECORDING: Traits = Traits {
    defers: false,
    runs_ahead: false,
    direct_bytes: 0,
    is_observed: false,
    reads_in_place: true,
    staging_bytes: 0,
};
const RUNNING_AHEAD: Traits = Traits { defers: true, runs_ahead: true, ..RECORDING };
const DEVICES: [Traits; 6] = [
    RECORDING,
    Traits { direct_bytes: 4096, ..RECORDING },
    // Most constructs outgrow this halfway.
    Traits { direct_bytes: WORD, reads_in_place: false, ..RECORDING },
    Traits { defers: true, ..RECORDING },
    Traits { defers: true, staging_bytes: 64, ..RECORDING },
    RUNNING_AHEAD,
];

fn map(kind: MapType, begin: usize) -> Item {
    let size = if begin == STRUCT { 2 * WORD } else { WORD };
    Item { base: begin, begin, size, kind: kind | MapType::ARGUMENT, ..Item::default() }
}

fn word(bytes: &[u8]) -> usize {
    assert_ne!(bytes, [UNWRITTEN; WORD], "a copy is used before it is made");
    usize::from_ne_bytes(bytes.try_into().unwrap())
}

fn increment(machine: &mut Machine, address: usize) {
    let bytes = machine.device_bytes(address, WORD);
    bytes.copy_from_slice(&(word(bytes) + 1).to_ne_bytes());
}

impl System {
    fn construct(
        &self,
        directive: Directive,
        items: &[Item],
        kernel: impl FnOnce(&mut Machine, &[usize]) + Send + 'static,
    ) {
        let real = |offset: usize| if offset == 0 { 0 } else { host_origin() + offset };
        let items = items.iter().enumerate().map(|(index, item)| {
            let (base, begin, pointer) = (real(item.base), real(item.begin), real(item.pointer));
            Item { base, begin, pointer, name: name_of(index), ..*item }
        });
        let clauses = Clauses { items: items.collect(), ..Clauses::default() };
        if !self.traits.runs_ahead {
            return self.run(&mut Plan::default(), directive, &clauses, kernel).unwrap();
        }
        let outcome = self.run_ahead(directive, &clauses, false, |plan| {
            let arguments: Vec<_> = plan.arguments[1..].iter().map(|&word| word as usize).collect();
            Box::new(move |machine| kernel(machine, &arguments))
        });
        outcome.unwrap();
    }

    fn data(&self, directive: Directive, kind: MapType, begin: usize) {
        self.construct(directive, &[map(kind, begin)], |_, _| {});
    }

    /// A kernel that atomically adds 1 to each of the words.
    fn add_to(&self, kind: MapType, words: &[usize]) {
        let items: Vec<_> = words.iter().map(|&begin| map(kind, begin)).collect();
        self.construct(Directive::Target, &items, |machine, all| all.iter().for_each(|&one| increment(machine, one)));
    }

    /// A kernel that adds 1 to `pointee`, through a pointer in `STRUCT`.
    fn add_through(&self, offset: usize, pointee: usize) {
        let attached = Item { pointer: STRUCT + offset, ..map(TO_FROM | MapType::POINTEE, pointee) };
        self.construct(Directive::Target, &[map(TO_FROM, STRUCT), attached], move |machine, arguments| {
            let pointer = word(machine.device_bytes(arguments[0] + offset, WORD));
            increment(machine, pointer);
        });
    }

    fn on_host(&self, address: usize) -> usize {
        word(self.machine().host_bytes(host_origin() + address, WORD))
    }

    fn counts(&self) -> Vec<u32> {
        self.table.view().all().iter().map(|mapping| mapping.dynamic_count).collect()
    }
}

type Part = fn(&System);

/// Runs `before`, then all `threads` at once, then `after`. A deadlock shows as a schedule that has no end.
/// `LOOM_MAX_PREEMPTIONS` deepens the search.
fn race(before: Part, threads: &'static [Part], after: Part) {
    race_on(&DEVICES, before, threads, after);
}

fn race_on(devices: &[Traits], before: Part, threads: &'static [Part], after: Part) {
    fn spawn(work: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
        loom::thread::Builder::new().stack_size(1 << 16).spawn(work).unwrap()
    }
    for &traits in devices {
        let mut model = loom::model::Builder::new();
        model.preemption_bound.get_or_insert(if threads.len() > 2 { 2 } else { 3 });
        let schedules = Arc::new(AtomicUsize::new(0));
        let counter = schedules.clone();
        model.check(move || {
            counter.fetch_add(1, Ordering::Relaxed);
            // Loom's first thread has too small a stack for a table.
            let main = spawn(move || {
                let system =
                    System::new(Machine::new(host_origin() + X..host_origin() + Y + WORD), traits, Rules::default());
                before(&system);
                schedule::modelled(|| {
                    let start = |&thread: &Part| {
                        let system = system.clone();
                        spawn(move || thread(&system))
                    };
                    let others: Vec<_> = threads[1..].iter().map(start).collect();
                    threads[0](&system);
                    others.into_iter().for_each(|thread| thread.join().unwrap());
                });
                system.finish_backlog();
                system.assert_nothing_leaked();
                after(&system);
            });
            main.join().unwrap();
        });
        let schedules = schedules.load(Ordering::Relaxed);
        println!("{schedules} schedules with {traits:?}");
        assert!(schedules > 1, "the threads never met");
    }
}

fn nothing(_: &System) {}

fn enter_x(system: &System) {
    system.data(Directive::EnterData, MapType::TO, X);
}

fn exit_x(system: &System) {
    system.data(Directive::ExitData, MapType::FROM, X);
}

fn delete_x(system: &System) {
    system.data(Directive::ExitData, MapType::DELETE, X);
}

fn add_to_x(system: &System) {
    system.add_to(TO_FROM, &[X]);
}

fn add_to_x_and_y(system: &System) {
    system.add_to(TO_FROM, &[X, Y]);
}

fn add_to_y_and_x(system: &System) {
    system.add_to(TO_FROM, &[Y, X]);
}

/// Leaves 1 on the device and 0 on the host.
fn enter_and_add_to_x(system: &System) {
    enter_x(system);
    add_to_x(system);
}

fn x_is_home_with<const VALUE: usize>(system: &System) {
    assert_eq!((system.on_host(X), system.counts()), (VALUE, vec![]));
}

#[test]
fn two_kernels_share_a_counter() {
    race(nothing, &[add_to_x, add_to_x], x_is_home_with::<2>);
}

#[test]
fn three_kernels_share_a_counter() {
    race(nothing, &[add_to_x, add_to_x, add_to_x], x_is_home_with::<3>);
}

#[test]
fn an_entry_races_the_last_exit() {
    race(enter_and_add_to_x, &[enter_and_add_to_x, exit_x], |system| {
        assert_eq!(system.counts(), [1]);
        exit_x(system);
        x_is_home_with::<2>(system);
    });
}

#[test]
fn a_kernel_races_the_last_exit() {
    race(enter_and_add_to_x, &[add_to_x, exit_x], x_is_home_with::<2>);
}

#[test]
fn an_exit_races_the_kernel_that_brings_its_mapping() {
    race(nothing, &[add_to_x, exit_x], x_is_home_with::<1>);
}

#[test]
fn three_exits_race_for_two_counts() {
    race(
        |system| [enter_x, enter_and_add_to_x].iter().for_each(|step| step(system)),
        &[exit_x, exit_x, exit_x],
        x_is_home_with::<1>,
    );
}

#[test]
fn a_delete_races_a_kernel() {
    race(enter_x, &[add_to_x, delete_x], |system| {
        assert_eq!((system.on_host(X) <= 1, system.counts()), (true, vec![]))
    });
}

#[test]
fn a_delete_spares_a_kernel_that_holds() {
    race(
        enter_x,
        &[|system| system.add_to(TO_FROM | MapType::HOLD | MapType::ALWAYS, &[X]), delete_x],
        x_is_home_with::<1>,
    );
}

#[test]
fn two_mappings_are_taken_in_opposite_orders() {
    race(nothing, &[add_to_x_and_y, add_to_y_and_x], |system| {
        x_is_home_with::<2>(system);
        assert_eq!(system.on_host(Y), 2);
    });
}

#[test]
fn a_kernel_that_names_a_mapping_twice_races_its_last_exit() {
    race(enter_x, &[|system| system.add_to(TO_FROM, &[X, X]), exit_x], x_is_home_with::<2>);
}

#[test]
fn a_kernel_shares_one_of_its_two_new_mappings() {
    for threads in [&[add_to_x_and_y as Part, add_to_x], &[add_to_y_and_x as Part, add_to_x]] {
        race(nothing, threads, |system| {
            x_is_home_with::<2>(system);
            assert_eq!(system.on_host(Y), 1);
        });
    }
}

#[test]
fn a_mapping_in_two_shards_races_its_parts() {
    fn add_to_span(system: &System) {
        let span = Item { base: Y, size: Y + WORD - X, ..map(TO_FROM, X) };
        system.construct(Directive::Target, &[span], |machine, arguments| increment(machine, arguments[0]));
    }
    fn add_if_present(system: &System) {
        let pointer = Item { size: 0, ..map(MapType::empty(), Y) };
        system.construct(Directive::Target, &[pointer], |machine, arguments| match arguments[0] {
            host if host == host_origin() + Y => {}
            device => _ = word(machine.device_bytes(device, WORD)),
        });
    }
    race(nothing, &[add_to_span, add_to_span], |system| assert_eq!((system.on_host(Y), system.counts()), (2, vec![])));
    race(nothing, &[add_to_span, add_if_present], |system| assert_eq!(system.counts(), []));
}

fn enter_struct(system: &System) {
    system.data(Directive::EnterData, MapType::TO, STRUCT);
}

/// No device address has reached the host's pointers.
fn exit_struct(system: &System) {
    system.data(Directive::ExitData, MapType::FROM, STRUCT);
    assert_eq!((system.on_host(STRUCT), system.on_host(STRUCT + WORD)), (0, 0));
}

#[test]
fn two_threads_attach_one_pointer() {
    race(
        |system| [enter_struct, enter_x].iter().for_each(|step| step(system)),
        &[|s| s.add_through(0, X), |s| s.add_through(0, X)],
        |system| {
            exit_struct(system);
            exit_x(system);
            x_is_home_with::<2>(system);
        },
    );
}

#[test]
fn two_threads_attach_two_pointers_of_one_struct() {
    race(enter_struct, &[|system| system.add_through(0, X), |system| system.add_through(WORD, Y)], |system| {
        exit_struct(system);
        x_is_home_with::<1>(system);
        assert_eq!(system.on_host(Y), 1);
    });
}

#[test]
fn an_attachment_races_the_last_exit_of_its_struct() {
    race(enter_struct, &[|system| system.add_through(0, X), exit_struct], |system| {
        exit_struct(system);
        x_is_home_with::<1>(system);
    });
}

#[test]
fn two_threads_bring_one_pointee_and_attach_it() {
    fn add_through_pointer(system: &System) {
        let attachment = Item { pointer: STRUCT, kind: MapType::ATTACH, ..map(TO_FROM, Y) };
        system.construct(
            Directive::Target,
            &[map(TO_FROM, STRUCT), map(TO_FROM, Y), attachment],
            |machine, arguments| {
                let pointer = word(machine.device_bytes(arguments[0], WORD));
                increment(machine, pointer);
            },
        );
    }
    race(nothing, &[add_through_pointer, add_through_pointer], |system| {
        assert_eq!((system.on_host(STRUCT), system.on_host(Y), system.counts()), (0, 2, vec![]));
    });
}

#[test]
fn a_kernel_with_a_private_copy_races_the_last_exit() {
    fn add_with_private_y(system: &System) {
        let items = [map(MapType::TO | MapType::PRIVATE, Y), map(TO_FROM, X)];
        system.construct(Directive::Target, &items, |machine, all| all.iter().for_each(|&one| increment(machine, one)));
    }
    race(enter_x, &[add_with_private_y, exit_x], |system| {
        x_is_home_with::<1>(system);
        assert_eq!(system.on_host(Y), 0);
    });
}

#[test]
fn a_kernel_always_copies_out_what_another_shares() {
    fn add_and_copy_out(system: &System) {
        let items = [map(MapType::FROM | MapType::ALWAYS, X), map(TO_FROM, Y)];
        system.construct(Directive::Target, &items, |machine, all| all.iter().for_each(|&one| increment(machine, one)));
    }
    race(enter_x, &[add_and_copy_out, |system| system.add_to(TO_FROM, &[Y])], |system| {
        assert_eq!((system.on_host(X), system.on_host(Y), system.counts()), (1, 2, vec![1]));
    });
}

#[test]
fn an_update_races_the_last_exit() {
    race(enter_and_add_to_x, &[|system| system.data(Directive::Update, MapType::FROM, X), exit_x], x_is_home_with::<1>);
}

#[test]
fn an_update_races_the_first_entry() {
    race(nothing, &[|system| system.data(Directive::Update, MapType::FROM, X), add_to_x], x_is_home_with::<1>);
}

#[test]
fn each_thread_reads_back_what_its_kernels_have_queued() {
    fn add_and_read<const WORD: usize>(system: &System) {
        for expected in 1..=2 {
            system.add_to(MapType::empty(), &[WORD]);
            system.data(Directive::Update, MapType::FROM, WORD);
            assert_eq!(system.on_host(WORD), expected);
        }
    }
    let enter_both =
        |system: &System| [X, Y].into_iter().for_each(|it| system.data(Directive::EnterData, MapType::TO, it));
    race_on(&[RUNNING_AHEAD], enter_both, &[add_and_read::<X>, add_and_read::<Y>], nothing);
}

#[test]
fn a_kernel_races_the_exposure_of_its_mapping() {
    static RETURNED: AtomicUsize = AtomicUsize::new(0);
    /// The later of the two threads may pass the address to a library.
    fn meet(system: &System) {
        if RETURNED.fetch_add(1, Ordering::Relaxed) % 2 == 1 {
            let device = system.table.view().all()[0].device;
            assert_eq!(word(system.machine().device_bytes(device, WORD)), 2);
        }
    }
    fn expose(system: &System) {
        let device = system.table.view().all()[0].device;
        assert_ne!(system.expose(device, |machine| word(machine.device_bytes(device, WORD))), 0);
        meet(system);
    }
    race_on(
        &[RUNNING_AHEAD],
        enter_and_add_to_x,
        &[|system| [add_to_x, meet].iter().for_each(|step| step(system)), expose],
        nothing,
    );
}
