//! Ordered work on immediate command lists.
//!
//! A list runs its commands in any order, and a stream has a list for each engine. So each command signals an event,
//! for which the next one waits.

use crate::{
    api::*,
    card::Card,
    event::{EventScope, Signal},
    hardware::STAGING_BYTES,
};
use omptarget_sdk::{Direction, Result, Strided};
use once_cell::unsync::OnceCell;
use std::{cell::RefCell, collections::VecDeque, ffi::c_void, ptr, sync::Arc};

/// The most bytes that one copy of a region spans: its sizes are 32 bits wide, and so are its kernel's offsets.
const REGION_BYTES: usize = i32::MAX as usize;

/// With this many commands pending, a stream waits for the older half. Run-ahead keeps far fewer in flight.
const MOST_PENDING: usize = 4096;

/// Every byte value, at an address that stays valid, as the specification does not say when a fill reads its pattern.
static PATTERNS: [u8; 256] = {
    let (mut bytes, mut byte) = ([0; 256], 0);
    while byte < bytes.len() {
        bytes[byte] = byte as u8;
        byte += 1;
    }
    bytes
};

#[derive(Clone, Copy)]
pub enum Engine {
    Compute,
    /// Without a copy engine, the compute engine is used.
    Copy,
}

/// The arguments that every `zeCommandListAppend` function takes.
#[derive(Clone, Copy)]
pub struct AppendArguments {
    pub list: ze_command_list_handle_t,
    pub done: ze_event_handle_t,
    pub wait_count: u32,
    pub waits: *mut ze_event_handle_t,
}

/// A command that may be pending.
struct Command {
    done: ze_event_handle_t,
    /// Intel's driver prints a kernel's output in the wait for that kernel's own event.
    has_output: bool,
    /// What it waits for, besides the command before it.
    signal: Option<Arc<Signal>>,
    /// Whether this stream raises that signal, after all the earlier commands.
    is_own_signal: bool,
}

#[derive(Default)]
struct Commands {
    /// The oldest first.
    pending: VecDeque<Command>,
    /// Events that are reset.
    spare: Vec<ze_event_handle_t>,
}

pub struct Stream {
    card: &'static Card,
    compute_list: OnceCell<ze_command_list_handle_t>,
    copy_list: OnceCell<ze_command_list_handle_t>,
    commands: RefCell<Commands>,
}

impl Stream {
    pub fn new(card: &'static Card) -> Result<Self> {
        let commands = Commands { spare: card.new_events(EventScope::OwnDevice)?, ..Commands::default() };
        Ok(Self { card, compute_list: OnceCell::new(), copy_list: OnceCell::new(), commands: commands.into() })
    }

    /// The event of the last command, unless the stream is idle.
    #[inline]
    fn last(&self) -> Option<ze_event_handle_t> {
        self.commands.borrow().pending.back().map(|command| command.done)
    }

    #[inline]
    fn list(&self, engine: Engine) -> Result<ze_command_list_handle_t> {
        let Card { hardware, settings, context, .. } = self.card;
        // An integrated GPU's copy engine is slower than its compute engine.
        let (list, ordinal) = match (engine, hardware.copy_engine) {
            (Engine::Copy, Some(ordinal)) if settings.uses_copy_engine && !hardware.is_integrated => {
                (&self.copy_list, ordinal)
            }
            _ => (&self.compute_list, hardware.compute_engine),
        };
        let create = || {
            let description = Card::queue_description(ordinal);
            // SAFETY: the handles are of one driver, and the ordinal is the device's.
            output(|out| unsafe { ze!(zeCommandListCreateImmediate(*context, hardware.handle, &description, out)) })
        };
        Ok(*self.card.check_status(list.get_or_try_init(create))?)
    }

    /// Makes sure of a spare event, so that the next `append` does not wait.
    #[inline]
    pub fn make_room(&self) -> Result<()> {
        if self.commands.borrow().spare.is_empty() { self.find_events() } else { Ok(()) }
    }

    #[cold]
    fn find_events(&self) -> Result<()> {
        let commands = &mut *self.commands.borrow_mut();
        let is_passed =
            |command: &Command| command.is_own_signal && command.signal.as_ref().is_some_and(|it| it.has_passed());
        // The event of the last command that is known to be done is still awaited by the next.
        match commands.pending.iter().rposition(is_passed) {
            Some(done @ 2..) => self.retire(commands, done - 1),
            _ if commands.pending.len() < MOST_PENDING => {
                self.card.new_events(EventScope::OwnDevice).map(|events| commands.spare = events)
            }
            _ => {
                self.card.wait_for(commands.pending[MOST_PENDING / 2].done)?;
                self.retire(commands, MOST_PENDING / 2)
            }
        }
    }

    /// Calls `command` to append one command, which runs after all the earlier ones.
    #[inline]
    pub fn append(&self, engine: Engine, command: impl FnOnce(AppendArguments) -> Status) -> Result<()> {
        self.make_room()?;
        let (list, mut last) = (self.list(engine)?, self.last());
        let (wait_count, waits) = wait_list(&mut last);
        let Commands { pending, spare } = &mut *self.commands.borrow_mut();
        let done = *spare.last().expect("there is room");
        self.card.check_status(command(AppendArguments { list, done, wait_count, waits }))?;
        spare.pop();
        pending.push_back(Command { done, has_output: false, signal: None, is_own_signal: false });
        Ok(())
    }

    fn describe_last(&self, describe: impl FnOnce(&mut Command)) {
        describe(self.commands.borrow_mut().pending.back_mut().expect("a command was appended"));
    }

    /// The last command is a kernel that may print.
    pub fn expect_output(&self) {
        self.describe_last(|command| command.has_output = true);
    }

    /// Resets the events of the oldest commands. They are done, and so is each command that waits for one.
    fn retire(&self, commands: &mut Commands, count: usize) -> Result<()> {
        for Command { done, has_output, .. } in commands.pending.range(..count) {
            if *has_output {
                self.card.wait_for(*done)?;
            }
            // SAFETY: events are never destroyed, and no pending command has this one.
            self.card.check_wait(unsafe { ze!(zeEventHostReset(*done)) })?;
        }
        commands.spare.extend(commands.pending.drain(..count).map(|command| command.done));
        Ok(())
    }

    /// Also true after a failure, which the wait then reports.
    pub fn is_done(&self) -> bool {
        // SAFETY: events are never destroyed.
        let query = |last| unsafe { ze!(zeEventQueryStatus(last)) };
        let is_running = |last| query(last).is_err_and(|failure| failure.code == ZE_RESULT_NOT_READY);
        self.card.check_usable().is_err() || !self.last().is_some_and(is_running)
    }

    /// Makes the device raise `signal` when the work so far is done.
    pub fn signal_when_done(&self, signal: &Arc<Signal>) -> Result<()> {
        self.make_room()?;
        let list = self.list(Engine::Compute)?;
        let mut last = self.last();
        let (count, waits) = wait_list(&mut last);
        // SAFETY: this thread has the list, and the signal is kept below.
        self.card.check_status(unsafe { ze!(zeCommandListAppendBarrier(list, signal.handle, count, waits)) })?;
        // The barrier waits for an event of the stream, which must not be reset before it has passed.
        self.wait_for_signal(signal)?;
        self.describe_last(|command| command.is_own_signal = true);
        Ok(())
    }

    /// Makes later work wait for `signal`, which a command of this context raises.
    pub fn wait_for_signal(&self, signal: &Arc<Signal>) -> Result<()> {
        let mut waits: Vec<_> = self.last().into_iter().chain([signal.handle]).collect();
        // SAFETY: this thread has the list, and the signal is kept below until the command is retired.
        self.append(Engine::Compute, |AppendArguments { list, done, .. }| unsafe {
            ze!(zeCommandListAppendBarrier(list, done, waits.len() as u32, waits.as_mut_ptr()))
        })?;
        self.describe_last(|command| command.signal = Some(Arc::clone(signal)));
        Ok(())
    }

    /// # Safety
    /// The device reaches the range until the stream has passed the fill.
    pub unsafe fn fill(&self, to: usize, byte: u8, size: usize) -> Result<()> {
        let pattern = ptr::from_ref(&PATTERNS[usize::from(byte)]).cast();
        // SAFETY: the range stays valid by this function's contract, and the pattern is static.
        self.append(Engine::Compute, |AppendArguments { list, done, wait_count, waits }| unsafe {
            ze!(zeCommandListAppendMemoryFill(list, to as *mut c_void, pattern, 1, size, done, wait_count, waits))
        })
    }

    /// # Safety
    /// The device reaches both sides until the stream has passed the copy.
    #[inline]
    pub unsafe fn copy_row(&self, engine: Engine, to: usize, from: usize, size: usize) -> Result<()> {
        let (to, from) = (to as *mut c_void, from as *const c_void);
        // SAFETY: both sides stay valid until the copy is done, by this function's contract.
        self.append(engine, |AppendArguments { list, done, wait_count, waits }| unsafe {
            ze!(zeCommandListAppendMemoryCopy(list, to, from, size, done, wait_count, waits))
        })
    }

    /// # Safety
    /// As for `copy_row`, and each side spans at most `REGION_BYTES`.
    unsafe fn copy_region(&self, copy: &Strided) -> Result<()> {
        let region = ze_copy_region_t { width: copy.width as u32, height: copy.rows as u32, ..Default::default() };
        let (to, to_pitch) = (copy.to as *mut c_void, copy.to_pitch as u32);
        let (from, from_pitch) = (copy.from as *const c_void, copy.from_pitch as u32);
        // The copy engine takes only small pitches, and is otherwise given a command for each row.
        // SAFETY: both sides stay valid until the copy is done, by this function's contract.
        self.append(Engine::Compute, |AppendArguments { list, done, wait_count, waits }| unsafe {
            ze!(zeCommandListAppendMemoryCopyRegion(
                list, to, &region, to_pitch, 0, from, &region, from_pitch, 0, done, wait_count, waits
            ))
        })
    }
}

impl omptarget_gpu::Stream for Stream {
    type Event = ();

    #[inline]
    unsafe fn copy(&self, direction: Direction, copy: &Strided) -> Result<()> {
        // A small copy stays beside its kernel, which saves a wait between engines. Within the device, the compute
        // engine has more bandwidth.
        let is_bulk = direction != Direction::WithinDevice && copy.width > STAGING_BYTES;
        let engine = if is_bulk { Engine::Copy } else { Engine::Compute };
        // SAFETY: `Stream::copy` requires every row to stay valid, and `regions` keeps each within `REGION_BYTES`.
        regions(copy).try_for_each(|region| unsafe {
            match region.rows {
                1 => self.copy_row(engine, region.to, region.from, region.width),
                _ => self.copy_region(&region),
            }
        })
    }

    #[inline]
    fn wait(&self) -> Result<()> {
        let Some(last) = self.last() else { return Ok(()) };
        self.card.check_usable()?;
        let commands = &mut *self.commands.borrow_mut();
        for command in commands.pending.iter_mut().filter(|command| command.has_output || command.done.0 == last.0) {
            self.card.wait_for(command.done)?;
            command.has_output = false;
        }
        self.retire(commands, commands.pending.len())
    }
}

#[inline]
fn wait_list(event: &mut Option<ze_event_handle_t>) -> (u32, *mut ze_event_handle_t) {
    event.as_mut().map_or((0, ptr::null_mut()), |event| (1, ptr::from_mut(event)))
}

/// The copy in pieces that are one row, or span at most `REGION_BYTES`.
#[inline]
fn regions(copy: &Strided) -> impl Iterator<Item = Strided> {
    copy.row_groups((REGION_BYTES / copy.to_pitch.max(copy.from_pitch)).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_stay_within_32_bits() {
        let split = |rows, to_pitch| {
            let copy = Strided { to: 0, from: 100, width: 8, rows, to_pitch, from_pitch: 8 };
            regions(&copy).map(|region| (region.to, region.from, region.rows)).collect::<Vec<_>>()
        };
        assert_eq!(split(1000, 64), [(0, 100, 1000)]);
        assert_eq!(split(7, 1 << 29), [(0, 100, 3), (3 << 29, 124, 3), (6 << 29, 148, 1)]);
        assert_eq!(split(2, 1 << 32), [(0, 100, 1), (1 << 32, 108, 1)]);
    }
}
