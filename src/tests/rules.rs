//! Random programs, run by the runtime and by the specification.

use super::{
    arrays::Arrays,
    device::{Machine, System, UNWRITTEN},
    programs::{GRANULE, Program, Statement},
    specification::{Corresponding, Environment, Refusal},
};
use crate::{
    base::{Cause, Error, Name},
    map::{INFINITE, MapType, Mapping, Origin, Plan},
};
use std::{collections::BTreeMap, ops::Range, sync::Arc, thread};

/// The arguments, and the bytes of all storage by device address.
type KernelView = (Vec<usize>, BTreeMap<usize, Vec<u8>>);

/// `MODEL_SEEDS=n` runs n times as many programs.
pub fn seeds(count: u64) -> Range<u64> {
    0..count * std::env::var("MODEL_SEEDS").map_or(1, |factor| factor.parse().expect("MODEL_SEEDS is a number"))
}

/// Says which case it was if a check fails.
pub struct Case<'a>(pub u64, pub &'a Program, pub usize);

impl Drop for Case<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let Self(seed, Program { traits, rules, permanent, statements, .. }, last) = self;
            eprintln!("seed {seed}: {traits:?}, {rules:?}, permanent {permanent:x?}");
            statements[..=*last].iter().for_each(|statement| eprintln!("{statement:x?}"));
        }
    }
}

fn boot(program: &Program) -> Arc<System> {
    let system = System::new(Machine::new(program.host.clone()), program.traits, program.rules);
    if let Some(host) = &program.permanent {
        let device = system.machine().allocate([(host.clone(), None)])[0].0;
        system.table.view().add(Mapping::permanent(host.clone(), device, Name::default(), Origin::Image)).unwrap();
    }
    system
}

/// Gives new values to the data in `bytes`, a copy of the host's from `start` on, so that any wrong transfer shows.
pub fn scribble(program: &Program, start: usize, bytes: &mut [u8], stamp: usize) {
    for data in program.data() {
        for address in data.start.max(start)..data.end.min(start + bytes.len()) {
            bytes[address - start] = (address * 7 + stamp) as u8;
        }
    }
}

/// What the host does before a statement. The clauses carry values that the decoder would have read.
pub fn prepare_host(program: &Program, number: usize, host: &mut [u8]) {
    scribble(program, program.host.start, host, 2 * number);
    let clauses = &program.statements[number].clauses;
    let pointers = clauses.items.iter().filter(|item| item.pointer != 0).map(|item| (item.pointer, item.base));
    let described = clauses.items.windows(2).filter(|pair| pair[1].kind.contains(MapType::DESCRIPTOR));
    let pointers = pointers.chain(described.map(|pair| (pair[1].begin, pair[0].base)));
    for (address, value) in pointers.chain(clauses.descriptor_words.iter().copied()) {
        host[address - program.host.start..][..size_of_val(&value)].copy_from_slice(&value.to_ne_bytes());
    }
}

fn execute(system: &System, plan: &mut Plan, program: &Program, number: usize) -> Result<Option<KernelView>, Error> {
    let Statement { directive, clauses } = &program.statements[number];
    prepare_host(program, number, &mut system.machine().host);
    if program.is_contended {
        system.table.note_contention();
    }
    let mut seen = None;
    system.run(plan, *directive, clauses, |machine, arguments| {
        let spare = system.spare(machine);
        let contents = machine.live.clone().into_iter().filter(|storage| !spare.contains(storage)).map(|storage| {
            let bytes = machine.device_bytes(storage.device, storage.host.len());
            let before = bytes.to_vec();
            scribble(program, storage.host.start, bytes, 2 * number + 1);
            (storage.device, before)
        });
        seen = Some((arguments.to_vec(), contents.collect()));
    })?;
    Ok(seen)
}

/// Makes the storage of cached mappings count as newly allocated, for a construct that takes it up.
fn offer_spare_storage(system: &System) {
    let mut machine = system.machine();
    machine.history = system.spare(&machine);
    for storage in machine.history.clone() {
        machine.device_bytes(storage.device, storage.host.len()).fill(UNWRITTEN);
    }
}

fn refusal(error: Error) -> Refusal {
    match error.0.cause {
        Cause::NotPresent { wanted, motion } => Refusal::NotPresent { wanted: wanted.0, motion },
        Cause::Extension { wanted, mapped, .. } => Refusal::Extension { wanted: wanted.0, mapped: mapped.0 },
        other => panic!("no map rule gives this: {other}"),
    }
}

fn assert_same_state(system: &System, expected: &Environment) {
    let actual = system.assert_idle();
    let actual: Vec<_> = actual.iter().map(|m| (m.begin..m.end, m.device, [m.dynamic_count, m.hold_count])).collect();
    assert_eq!(actual, expected.mappings.values().map(|m| (m.host.clone(), m.device, m.counts)).collect::<Vec<_>>());
    let mut machine = system.machine();
    assert!(machine.host == expected.host, "the host's bytes differ");
    for mapping in expected.mappings.values().filter(|mapping| !mapping.is_unified) {
        let bytes = machine.device_bytes(mapping.device, mapping.host.len());
        assert!(*bytes == mapping.bytes, "the device's bytes differ for {:x?}", mapping.host);
    }
}

#[test]
fn constructs_do_what_the_specification_says() {
    let mut plan = Plan::default();
    let (mut refusals, mut launches, mut attachments, mut widest) = (0, 0, 0, 0);
    let (mut as_written, mut in_place) = ([0, 0], 0);
    for seed in seeds(800) {
        let program = Program::new(seed, 30);
        let system = boot(&program);
        let (host_start, host) = (program.host.start, vec![0; program.host.len()]);
        let mut expected = Environment { rules: program.rules, host_start, host, mappings: BTreeMap::new() };
        for storage in &system.machine().live {
            let unplaced = Corresponding::new(storage.host.clone(), storage.host.start);
            let permanent = Corresponding { device: storage.device, counts: [INFINITE, 0], ..unplaced };
            expected.mappings.insert(storage.host.start, permanent);
        }
        for (number, Statement { directive, clauses }) in program.statements.iter().enumerate() {
            let _case = Case(seed, &program, number);
            offer_spare_storage(&system);
            let outcome = execute(&system, &mut plan, &program, number).map_err(refusal);

            prepare_host(&program, number, &mut expected.host);
            // The decoder mends some parents and base pointers. The rules get what it gives.
            let decoded = Arrays::of(clauses).map(|arrays| arrays.decode(*directive));
            decoded.iter().for_each(|decoded| as_written[usize::from(decoded.items == clauses.items)] += 1);
            let (clauses, mut seen) = (decoded.as_ref().unwrap_or(clauses), None);
            let verdict = expected.run(*directive, clauses, &system.machine().history, |all, arguments| {
                seen = Some((arguments, all.iter().map(|storage| (storage.device, storage.bytes.clone())).collect()));
                all.into_iter().for_each(|s| scribble(&program, s.host.start, &mut s.bytes, 2 * number + 1));
            });
            refusals += usize::from(verdict.is_err());
            launches += usize::from(seen.is_some());
            attachments += usize::from(expected.mappings.values().any(|mapping| !mapping.attached.is_empty()));
            widest = expected.mappings.values().map(|mapping| mapping.host.len()).fold(widest, usize::max);
            assert_eq!(outcome, verdict.map(|()| seen));
            assert_same_state(&system, &expected);
        }
        system.assert_nothing_leaked();
        in_place += system.machine().read_in_place;
    }
    assert!(
        as_written[1] > 50 * as_written[0] && in_place > 1000,
        "decoded as written: {as_written:?}, in place: {in_place}"
    );
    assert!(refusals.min(launches).min(attachments) > 1000, "too tame: {refusals}, {launches}, {attachments}");
    assert!(widest > GRANULE, "no mapping has covered a whole granule");
}

#[test]
fn a_failure_of_any_call_is_reported_and_leaks_nothing() {
    let mut plan = Plan::default();
    let mut injected = 0;
    for seed in seeds(100) {
        let program = Program::new(seed, 10);
        for failing_call in 1.. {
            let system = boot(&program);
            system.machine().failing_call = Some(failing_call);
            for number in 0..program.statements.len() {
                let _case = Case(seed, &program, number);
                let before = system.machine().calls;
                let outcome = execute(&system, &mut plan, &program, number);
                let has_failed = outcome.is_err_and(|error| matches!(error.0.cause, Cause::Device { .. }));
                assert_eq!(has_failed, (before + 1..=system.machine().calls).contains(&failing_call));
                system.assert_idle();
            }
            system.assert_nothing_leaked();
            if system.machine().calls < failing_call {
                break;
            }
            injected += 1;
        }
    }
    assert!(injected > 500, "the programs have become too tame");
}
