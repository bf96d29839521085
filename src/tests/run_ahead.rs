//! Random programs, run with and without run-ahead. The host must see no difference at any point.

use super::{
    device::{Machine, System, Traits, WORD},
    programs::Program,
    rules::{Case, prepare_host, scribble, seeds},
};
use crate::map::{Mapping, Plan, Rules, Sharing};
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex},
};

/// Host ranges, by their device address.
type Copies = BTreeMap<usize, Range<usize>>;

/// Adds the mappings that the copies' attached pointers lead to. Each mapping has a block of its own.
fn follow_pointers(program: &Program, machine: &mut Machine, mappings: &[Mapping], mut copies: Copies) -> Copies {
    let mut pending = Vec::from_iter(copies.clone());
    while let Some((device, host)) = pending.pop() {
        for pointer in program.descriptors().filter(|&pointer| host.start <= pointer && pointer + WORD <= host.end) {
            let value = (&*machine.device_bytes(device + (pointer - host.start), WORD)).try_into().unwrap();
            let is_pointee = |device: usize| device.abs_diff(usize::from_ne_bytes(value)) < 1 << 24;
            if let Some(pointee) = mappings.iter().find(|mapping| is_pointee(mapping.device))
                && copies.insert(pointee.device, pointee.begin..pointee.end).is_none()
            {
                pending.push((pointee.device, pointee.begin..pointee.end));
            }
        }
    }
    copies
}

fn contents(machine: &mut Machine, copies: &Copies) -> Vec<Vec<u8>> {
    copies.iter().map(|(&device, host)| machine.device_bytes(device, host.len()).to_vec()).collect()
}

#[test]
fn run_ahead_changes_nothing_that_the_host_sees() {
    let (mut waits, mut looks) = ([0, 0], 0);
    for seed in seeds(300) {
        let (program, mut random) = (Arc::new(Program::new(seed, 40)), fastrand::Rng::with_seed(seed));
        let (traits, rules) =
            (Traits { defers: true, ..Traits::default() }, Rules { sharing: Sharing::Separate, ..program.rules });
        // The first finishes its work after each construct.
        let systems = [(); 2].map(|()| System::new(Machine::new(program.host.clone()), traits, rules));
        let (seen_by_kernels, mut exposed) = ([(); 2].map(|()| Arc::new(Mutex::new(Vec::new()))), Copies::new());
        for (number, statement) in program.statements.iter().enumerate() {
            let (_case, is_printing) = (Case(seed, &program, number), random.u8(..10) == 0);
            let touched = Arc::new(Mutex::new(None));
            let outcomes = [0, 1].map(|side| {
                let (system, program, touched, seen) =
                    (systems[side].clone(), program.clone(), touched.clone(), seen_by_kernels[side].clone());
                prepare_host(&program, number, &mut system.machine().host);
                let launch = |plan: &Plan| -> Box<dyn FnOnce(&mut Machine) + Send> {
                    let given = plan.references[1..].iter().map(|it| (it.device(), it.begin..it.end)).collect();
                    let mappings = system.table.view().all();
                    Box::new(move |machine| {
                        // The first system's kernel runs first, and finds where the pointers lead.
                        let follow = || follow_pointers(&program, machine, &mappings, given);
                        let touched: Copies = touched.lock().unwrap().get_or_insert_with(follow).clone();
                        seen.lock().unwrap().push(contents(machine, &touched));
                        for (device, host) in touched {
                            scribble(&program, host.start, machine.device_bytes(device, host.len()), 2 * number + 1);
                        }
                    })
                };
                systems[side].run_ahead(statement.directive, &statement.clauses, is_printing, launch).is_ok()
            });
            systems[0].finish_backlog();
            assert_eq!(outcomes[0], outcomes[1]);
            assert!(systems[0].machine().host == systems[1].machine().host, "the host's bytes differ");
            let mappings = systems[0].assert_idle();
            exposed.retain(|&device, _| mappings.iter().any(|mapping| mapping.device == device));
            if let Some(mapping) = random.choice(&mappings).filter(|_| random.u8(..12) == 0) {
                systems[1].expose(mapping.device, |_| ());
                exposed.insert(mapping.device, mapping.begin..mapping.end);
            }
            exposed = follow_pointers(&program, &mut systems[0].machine(), &mappings, exposed);
            let [expected, actual] = systems.each_ref().map(|system| contents(&mut system.machine(), &exposed));
            assert!(expected == actual, "exposed storage has work outstanding: {exposed:x?}");
            looks += exposed.len();
        }
        for (system, waits) in systems.iter().zip(&mut waits) {
            system.finish_backlog();
            system.assert_nothing_leaked();
            *waits += *system.streams.waits.lock().unwrap();
        }
        assert!(
            *seen_by_kernels[0].lock().unwrap() == *seen_by_kernels[1].lock().unwrap(),
            "seed {seed}: a kernel's input differs"
        );
    }
    assert!(waits[1] * 4 < waits[0] * 3 && looks > 1000, "too tame: waits {waits:?}, looks {looks}");
}
