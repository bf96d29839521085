//! The simulated device with run-ahead: queues that outlast their construct, and run only when something waits for them.

use super::{
    device::{Device, Directive, Machine, System, Work},
    interleavings::schedule,
};
use crate::{
    abi::decode::Clauses,
    base::{Name, Result, Site},
    device::run_ahead::{Addresses, Launched, Queue, Shared, Submission},
    exec::{
        protocol::{Backend, Construct, Outcome},
        run_ahead::{HasQueue, KernelFacts, RunAhead},
    },
    map::{Block, Caching, Direction, Item, Items, Memory, Plan, Planner, Reference, Storage, Transfer},
};
use omptarget_listener::Wait;
use std::{
    mem,
    sync::{Arc, Mutex},
};

enum Step {
    Work(Option<Work<'static>>),
    WaitFor(Stream, usize),
}

/// Its steps, and how many of them are done.
#[derive(Default, Clone)]
pub struct Stream(Arc<Mutex<(Vec<Step>, usize)>>);

impl Stream {
    fn len(&self) -> usize {
        self.0.lock().unwrap().0.len()
    }

    fn push(&self, step: Step) {
        self.0.lock().unwrap().0.push(step);
    }

    fn run_until(&self, count: usize, system: &System) {
        while self.0.lock().unwrap().1 < count {
            schedule::point();
            let mut guard = self.0.lock().unwrap();
            let (steps, done) = &mut *guard;
            let next = *done;
            match steps[..count].get_mut(next) {
                None => {}
                Some(Step::Work(work)) => {
                    work.take().unwrap()(&mut system.machine());
                    *done += 1;
                }
                Some(Step::WaitFor(other, count)) => {
                    let (other, count) = (other.clone(), *count);
                    drop(guard);
                    other.run_until(count, system);
                    let done = &mut self.0.lock().unwrap().1;
                    *done = (next + 1).max(*done);
                }
            }
        }
    }
}

pub struct Streams {
    shared: Shared<Stream>,
    event: Mutex<(Stream, usize)>,
    /// Freed storage stays the device's, as in a pool.
    pooled: Mutex<Vec<Storage>>,
    pub waits: Mutex<usize>,
}

impl Default for Streams {
    fn default() -> Self {
        let (event, pooled, waits) = Default::default();
        Self { shared: Shared::new(true, true), event, pooled, waits }
    }
}

/// A thread's queue.
pub struct Queued<'a> {
    system: &'a System,
    device: Device<'a, 'static>,
    stream: Stream,
    outlasts_call: bool,
}

impl<'a> Queued<'a> {
    fn new(system: &'a System) -> Self {
        Self { system, device: Device { system, queue: Vec::new() }, stream: Stream::default(), outlasts_call: false }
    }
}

impl Queue for Queued<'_> {
    type Contents = Stream;

    fn contents(&mut self) -> &mut Stream {
        &mut self.stream
    }

    fn is_idle(&self) -> bool {
        self.stream.len() == 0
    }

    fn set_outlasts_call(&mut self, outlasts: bool) {
        self.outlasts_call = outlasts;
    }

    fn record_event(&mut self, _: &mut usize) -> Result<()> {
        *self.system.streams.event.lock().unwrap() = (self.stream.clone(), self.stream.len());
        Ok(())
    }

    fn wait_event(&mut self, _: usize) -> Result<()> {
        let (stream, count) = self.system.streams.event.lock().unwrap().clone();
        self.stream.push(Step::WaitFor(stream, count));
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let stream = mem::take(&mut self.stream);
        *self.system.streams.waits.lock().unwrap() += usize::from(stream.len() != 0);
        stream.run_until(stream.len(), self.system);
        Ok(())
    }
}

/// The host reaches no memory here but through the addresses that it is given.
impl Addresses for Queued<'_> {
    fn may_be_address(&self, _: usize) -> bool {
        false
    }

    fn wait_for_address(&self, _: usize) -> Option<Wait> {
        None
    }

    fn find_addresses(&self, _: &Transfer, _: &mut dyn FnMut(usize, usize)) {}

    fn finish_other_devices(&self) {}
}

impl HasQueue for Queued<'_> {
    type Queue = Self;

    fn queue(&mut self) -> &mut Self {
        self
    }
}

impl Memory for Queued<'_> {
    fn direct_bytes(&self) -> usize {
        0
    }

    fn caching(&self) -> Caching {
        Caching::Never
    }

    fn may_keep_storage(&mut self, references: &mut [Reference]) -> bool {
        self.device.may_keep_storage(references)
    }

    fn try_allocate(&mut self, item: &Item) -> Option<(usize, Block)> {
        self.device.try_allocate(item)
    }

    fn copy(&mut self, _: Direction, _: usize, _: usize, _: usize) {
        panic!("a copy overtakes the queue")
    }

    fn write_word(&mut self, _: usize, _: usize) {
        panic!("a copy overtakes the queue")
    }
}

impl<I: Items> Backend<I> for Queued<'_> {
    fn allocate(&mut self, plan: &mut Plan, items: &I) -> Result<()> {
        self.device.allocate(plan, items)
    }

    fn free(&mut self, storage: &[Storage]) {
        let streams = &self.system.streams;
        storage.iter().for_each(|storage| _ = streams.shared.lock().visibility.remove(storage.device));
        streams.pooled.lock().unwrap().extend(storage);
    }

    fn transfer(&mut self, direction: Direction, plan: &Plan, items: &I) -> Result<()> {
        assert!(direction == Direction::ToDevice || !self.outlasts_call, "a construct returns before its copy back");
        self.device.transfer(direction, plan, items)?;
        let (all, mut staged) =
            (mem::take(&mut self.device.queue), self.outlasts_call.then(|| self.system.machine().host.clone()));
        self.stream.push(Step::Work(Some(Box::new(move |machine| {
            staged.iter_mut().for_each(|host| mem::swap(host, &mut machine.host));
            all.into_iter().for_each(|work| work(machine));
            staged.iter_mut().for_each(|host| mem::swap(host, &mut machine.host));
        }))));
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Queue::wait(self)
    }

    fn is_idle(&self) -> bool {
        Queue::is_idle(self)
    }
}

impl System {
    /// Runs a construct with run-ahead. `launch` gives a `Target`'s kernel. With `is_printing` that is waited for.
    pub fn run_ahead(
        &self,
        directive: Directive,
        clauses: &Clauses,
        is_printing: bool,
        launch: impl FnOnce(&Plan) -> Work<'static>,
    ) -> Outcome {
        let launched = Launched { kernel: Name::default(), site: Site::default() };
        let facts = KernelFacts { launched, wait: is_printing.then_some(Wait::HostCall), is_serial: false };
        let facts = (directive == Directive::Target).then_some(facts);
        let backend = RunAhead::new(Queued::new(self), &self.streams.shared, facts, false);
        let (plan, mut clauses) = (&mut Plan::default(), clauses.clone());
        let mut construct = Construct(Planner::new(&self.table, plan, clauses.as_items(), backend, self.rules));
        let outcome = match directive {
            Directive::EnterData => construct.enter_data(),
            Directive::ExitData => construct.exit_data(),
            Directive::Update => construct.update(),
            Directive::Target => construct.target(|backend, plan, _| {
                backend.launch(|queued| {
                    queued.stream.push(Step::Work(Some(launch(plan))));
                    Ok(())
                })
            }),
        };
        assert!(Queue::is_idle(&construct.0.memory.inner), "a construct has left work in its own queue");
        outcome
    }

    /// Gives the program the address of some storage, and shows what it then sees.
    pub fn expose<T>(&self, device: usize, look: impl FnOnce(&mut Machine) -> T) -> T {
        Submission::new(&self.streams.shared).expose(&mut Queued::new(self), &[device]).unwrap();
        look(&mut self.machine())
    }

    pub fn finish_backlog(&self) {
        Submission::new(&self.streams.shared).run(&mut Queued::new(self), |_| Ok(())).unwrap();
        self.machine().free(self.streams.pooled.lock().unwrap().drain(..));
    }
}
