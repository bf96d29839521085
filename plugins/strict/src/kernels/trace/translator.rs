//! Makes a copy of an image's x86-64 code in which each memory access is checked.
//!
//! The copy compares the address with a range in the thread's [`Filter`], and calls the tracer only if it lies outside.
//! Its calls push its own return addresses, so an exception cannot unwind through it. Calls that leave the image run
//! as they are.

use super::{
    filter::{self, AFTER, Filter, Linkage, Probe, SLOTS},
    site::{Site, has_plain_address},
};
use iced_x86::{
    Code, ConstantOffsets, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpKind, Register,
};
use rustc_hash::FxHashMap;
use std::{ops::Range, ptr, slice};

/// A two-byte instruction can grow to about this much. Only the pages that are used take memory.
const GROWTH: usize = 128;
const MAX_COPY_BYTES: usize = 512 << 20;
/// A function may keep data in this much below the stack pointer.
const RED_ZONE: i32 = 128;

const JUMP: &[u8] = &[0xe9];
const CALL: &[u8] = &[0xe8];
const JUMP_IF_BELOW: &[u8] = &[0x0f, 0x82];
const JUMP_IF_ABOVE: &[u8] = &[0x0f, 0x87];
const JUMP_IF_ZERO: &[u8] = &[0x0f, 0x84];
/// `push rax; push rdx; lahf; seto al`
const SAVE_FLAGS: &[u8] = &[0x50, 0x52, 0x9f, 0x0f, 0x90, 0xc0];
/// `add al, 127; sahf; pop rdx; pop rax; pop rcx`
const RESTORE: &[u8] = &[0x04, 0x7f, 0x9e, 0x5a, 0x58, 0x59];

pub struct Translator {
    text: Range<usize>,
    linkage: Linkage,
    /// It begins with the address of the hook. Code is only ever appended, as other threads may be running it.
    copy: Range<usize>,
    end: usize,
    /// Where each instruction's copy begins, by the instruction's address.
    copies: FxHashMap<usize, usize>,
    /// The same the other way round, in the order of the copies.
    originals: Vec<(usize, usize)>,
    #[expect(clippy::vec_box, reason = "the copy holds their addresses")]
    probes: Vec<Box<Probe>>,
}

impl Drop for Translator {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it, and no kernel of an image runs once the image is unloaded.
        unsafe { libc::munmap(self.copy.start as _, self.copy.len()) };
    }
}

impl Translator {
    /// `None` on other processors, and where the system gives no executable memory within reach of the image's data.
    ///
    /// # Safety
    /// `text` is the code of a loaded image, which lies in `image`, and stays loaded as long as the translator.
    pub unsafe fn new(text: Range<usize>, image: Range<usize>) -> Option<Self> {
        let (linkage, bytes) = (filter::linkage()?, (text.len() * GROWTH).min(MAX_COPY_BYTES));
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // The first choice is just below the image.
        (1..=16).map(|step| image.start.saturating_sub(step * bytes.max(64 << 20))).find_map(|hint| {
            // SAFETY: without MAP_FIXED the system picks an unused range.
            let start = unsafe { libc::mmap(hint as _, bytes, access, flags, -1, 0) };
            let start = (start != libc::MAP_FAILED).then_some(start as usize)?;
            let (copies, originals, probes) = Default::default();
            let mut new =
                Self { text: text.clone(), linkage, copy: start..start + bytes, end: start, copies, originals, probes };
            new.end += size_of::<usize>();
            // SAFETY: the mapping is writable, and begins on a page.
            unsafe { (start as *mut usize).write(linkage.hook) };
            (image.end.max(new.copy.end) - image.start.min(start) < i32::MAX as usize).then_some(new)
        })
    }

    /// The copy of the code at an address, together with all that it can reach directly. `None` if there is no room.
    pub fn translate(&mut self, address: usize) -> Option<usize> {
        if !self.copies.contains_key(&address) {
            let known = (self.originals.len(), self.probes.len());
            let code = Assembler::new(self).assemble(address);
            if code.len() > self.copy.end - self.end {
                self.originals.drain(known.0..).for_each(|(_, original)| _ = self.copies.remove(&original));
                self.probes.truncate(known.1);
                return None;
            }
            // SAFETY: the code fits in the part of the mapping that nothing uses yet.
            unsafe { ptr::copy_nonoverlapping(code.as_ptr(), self.end as *mut u8, code.len()) };
            self.end += code.len();
        }
        self.copies.get(&address).copied()
    }

    /// The image's instruction that an address in the copy belongs to.
    pub fn original(&self, address: usize) -> Option<usize> {
        let index = self.originals.partition_point(|&(copy, _)| copy <= address).checked_sub(1)?;
        (address < self.end).then_some(self.originals[index].1)
    }
}

/// A displacement that is still to be filled in, by the offset of its end.
#[derive(Clone, Copy)]
struct Gap(usize);

/// One addition to the copy.
struct Assembler<'a> {
    translator: &'a mut Translator,
    code: Vec<u8>,
    /// The jumps and calls so far, each with the image's address that it leads to, and whether `rbp` is the frame
    /// pointer there.
    branches: Vec<(Gap, usize, bool)>,
    factory: InstructionInfoFactory,
}

impl<'a> Assembler<'a> {
    fn new(translator: &'a mut Translator) -> Self {
        Self { translator, code: Vec::new(), branches: Vec::new(), factory: InstructionInfoFactory::new() }
    }

    fn assemble(mut self, entry: usize) -> Vec<u8> {
        self.add_run(entry, false);
        while let Some((gap, target, has_frame)) = self.branches.pop() {
            let is_own = self.translator.text.contains(&target);
            if is_own && !self.translator.copies.contains_key(&target) {
                self.add_run(target, has_frame);
            }
            self.fill(gap, if is_own { self.translator.copies[&target] } else { target });
        }
        self.code
    }

    /// Adds the instructions from an address on, up to one that control does not pass.
    fn add_run(&mut self, start: usize, mut has_frame: bool) {
        // SAFETY: the bytes are in the image's code, which is loaded by the contract of `Translator::new`.
        let bytes = unsafe { slice::from_raw_parts(start as *const u8, self.translator.text.end - start) };
        let mut decoder = Decoder::with_ip(64, bytes, start as u64, DecoderOptions::NONE);
        let mut next = decoder.decode();
        loop {
            let (instruction, offsets) = (next, decoder.get_constant_offsets(&next));
            let address = instruction.ip() as usize;
            if self.translator.copies.contains_key(&address) {
                return self.branch(JUMP, address, has_frame);
            }
            let here = self.here();
            self.translator.copies.insert(address, here);
            self.translator.originals.push((here, address));
            next = decoder.decode();
            let original = Original { instruction, offsets, bytes: &bytes[address - start..][..instruction.len()] };
            let target = instruction.near_branch_target() as usize;
            match instruction.flow_control() {
                FlowControl::Next => self.add_checked(&original, &next, has_frame),
                FlowControl::UnconditionalBranch => return self.branch(JUMP, target, has_frame),
                FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                    // The conditions count from 1, in the order of their opcodes.
                    self.branch(&[0x0f, 0x7f + instruction.condition_code() as u8], target, has_frame);
                }
                FlowControl::Call if instruction.is_call_near() => self.branch(CALL, target, false),
                FlowControl::IndirectCall if self.may_lead_into_image(&instruction) => {
                    let call = self.gap(CALL);
                    let skip = self.gap(JUMP);
                    self.land(call);
                    self.add_lookup(&instruction, size_of::<usize>() as i32);
                    self.land(skip);
                }
                FlowControl::IndirectBranch if self.may_lead_into_image(&instruction) => {
                    return self.add_lookup(&instruction, 0);
                }
                FlowControl::Call | FlowControl::IndirectCall => self.add_unchanged(&original),
                FlowControl::IndirectBranch | FlowControl::Return => return self.add_unchanged(&original),
                // The image's own code takes over from a trap, and from what compilers do not emit.
                _ => {
                    let gap = self.gap(JUMP);
                    return self.fill(gap, address);
                }
            }
            has_frame = keeps_frame(&instruction, has_frame);
        }
    }

    /// The loader has already filled in the slots of imported functions.
    fn may_lead_into_image(&self, instruction: &Instruction) -> bool {
        if instruction.is_ip_rel_memory_operand() {
            // SAFETY: the slot is addressed relative to the image's code, so it lies in the loaded image.
            let target = unsafe { (instruction.ip_rel_memory_address() as *const usize).read_unaligned() };
            return target == 0 || self.translator.text.contains(&target);
        }
        matches!(instruction.code(), Code::Call_rm64 | Code::Jmp_rm64) && has_plain_address(instruction)
    }

    fn add_checked(&mut self, original: &Original<'_>, next: &Instruction, has_frame: bool) {
        let instruction = &original.instruction;
        let base = instruction.memory_base();
        let is_own_frame = base == Register::RSP || has_frame && base == Register::RBP;
        let is_constant =
            base == Register::RIP && self.translator.text.contains(&(instruction.memory_displacement64() as _));
        let Some(site) = Site::of(instruction, next, &mut self.factory).filter(|_| !is_own_frame && !is_constant)
        else {
            return self.add_unchanged(original);
        };
        let slot = (2 * self.translator.probes.len() + usize::from(site.writes)) % SLOTS;
        let probe = Box::new(Probe { site, slot });
        let probe_address = &raw const *probe as usize;
        self.translator.probes.push(probe);

        self.save_with_address(instruction);
        self.load_filter();
        let outside = [(0, JUMP_IF_BELOW), (size_of::<usize>(), JUMP_IF_ABOVE)].map(|(bound, jump)| {
            // cmp rcx, [rdx + bound]
            self.add_with(&[0x48, 0x3b, 0x8a], (Filter::offset_of_range(slot) + bound) as i32);
            self.gap(jump)
        });
        self.restore();
        self.add_unchanged(original);
        let done = self.gap(JUMP);

        outside.into_iter().for_each(|gap| self.land(gap));
        if site.reads {
            self.call_hook(probe_address);
        }
        self.restore();
        self.add_unchanged(original);
        if site.writes {
            self.save_with_address(instruction);
            self.call_hook(probe_address + AFTER);
            self.restore();
        }
        self.land(done);
    }

    /// Jumps to the copy of an indirect jump's or call's target. The stack has grown by `pushed` since the instruction.
    fn add_lookup(&mut self, instruction: &Instruction, pushed: i32) {
        const TARGET_AND_RCX: i32 = 16;
        self.move_stack(-RED_ZONE - 8);
        self.add(&[0x51]); // push rcx
        if instruction.op0_kind() == OpKind::Register {
            let source = instruction.op0_register().number() as u8;
            self.add(&[0x48 | source >> 3, 0x8b, 0xc8 | source & 7]); // mov rcx, source
        } else {
            self.load_address(instruction, pushed + RED_ZONE + TARGET_AND_RCX);
            self.add(&[0x48, 0x8b, 0x09]); // mov rcx, [rcx]
        }
        self.add(SAVE_FLAGS);
        self.load_filter();
        self.add(&[0x48, 0x83, 0x7a, Filter::LOOKUPS_LEFT as u8, 0]); // cmp qword ptr [rdx + LOOKUPS_LEFT], 0
        self.add(&[0x48, 0x89, 0xca]); // mov rdx, rcx
        let spent = self.gap(JUMP_IF_ZERO);
        self.call_hook(0);
        self.land(spent);
        self.add(&[0x48, 0x89, 0x54, 0x24, 24]); // mov [rsp + 24], rdx
        self.add(RESTORE);
        self.add(&[0xc2, RED_ZONE as u8, 0]); // ret RED_ZONE
    }

    fn add_unchanged(&mut self, Original { instruction, offsets, bytes }: &Original<'_>) {
        let start = self.code.len();
        self.add(bytes);
        if instruction.is_ip_rel_memory_operand() {
            let distance = instruction.ip_rel_memory_address().wrapping_sub(self.here() as u64) as i32;
            self.code[start + offsets.displacement_offset()..][..4].copy_from_slice(&distance.to_le_bytes());
        }
    }

    /// Saves `rcx`, `rax`, `rdx` and the flags, and leaves the address of the memory operand in `rcx`.
    fn save_with_address(&mut self, instruction: &Instruction) {
        self.move_stack(-RED_ZONE);
        self.add(&[0x51]); // push rcx
        self.load_address(instruction, RED_ZONE + 8);
        self.add(SAVE_FLAGS);
    }

    fn restore(&mut self) {
        self.add(RESTORE);
        self.move_stack(RED_ZONE);
    }

    /// `lea rcx, operand`, after the stack has grown by `pushed`.
    fn load_address(&mut self, instruction: &Instruction, pushed: i32) {
        const NO_INDEX: u8 = 4;
        const NO_BASE: u8 = 5;
        let number = |register: Register| register.is_gpr64().then(|| register.number() as u8);
        let (base, index) = (number(instruction.memory_base()), number(instruction.memory_index()));
        let displacement = instruction.memory_displacement64();
        if base.is_none() && index.is_none() {
            self.add(&[0x48, 0xb9]); // mov rcx, displacement
            return self.add(&displacement.to_le_bytes());
        }
        let mode = if base.is_some() { 0x8c } else { 0x0c };
        let (base, index) = (base.unwrap_or(NO_BASE), index.unwrap_or(NO_INDEX));
        let scale = instruction.memory_index_scale().ilog2() as u8;
        let moved = if instruction.memory_base() == Register::RSP { pushed } else { 0 };
        let start = [0x48 | (index >> 3) << 1 | base >> 3, 0x8d, mode, scale << 6 | (index & 7) << 3 | base & 7];
        self.add_with(&start, (displacement as i32).wrapping_add(moved));
    }

    /// `mov rdx, fs:[filter]`
    fn load_filter(&mut self) {
        self.add_with(&[0x64, 0x48, 0x8b, 0x14, 0x25], self.translator.linkage.filter_offset);
    }

    /// `lea rsp, [rsp + bytes]`, which keeps the flags.
    fn move_stack(&mut self, bytes: i32) {
        self.add_with(&[0x48, 0x8d, 0xa4, 0x24], bytes);
    }

    fn call_hook(&mut self, probe: usize) {
        self.add(&[0x48, 0xba]); // mov rdx, probe
        self.add(&probe.to_le_bytes());
        let gap = self.gap(&[0xff, 0x15]); // call [rip + gap]
        self.fill(gap, self.translator.copy.start);
    }

    fn branch(&mut self, opcode: &[u8], target: usize, has_frame: bool) {
        let gap = self.gap(opcode);
        self.branches.push((gap, target, has_frame));
    }

    fn here(&self) -> usize {
        self.translator.end + self.code.len()
    }

    fn add(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    fn add_with(&mut self, start: &[u8], displacement: i32) {
        self.add(start);
        self.add(&displacement.to_le_bytes());
    }

    fn gap(&mut self, opcode: &[u8]) -> Gap {
        self.add_with(opcode, 0);
        Gap(self.code.len())
    }

    fn fill(&mut self, Gap(end): Gap, target: usize) {
        let distance = target.wrapping_sub(self.translator.end + end) as i32;
        self.code[end - 4..end].copy_from_slice(&distance.to_le_bytes());
    }

    fn land(&mut self, gap: Gap) {
        self.fill(gap, self.here());
    }
}

/// An instruction of the image.
struct Original<'a> {
    instruction: Instruction,
    offsets: ConstantOffsets,
    bytes: &'a [u8],
}

/// Whether `rbp` is the frame pointer after the instruction.
fn keeps_frame(instruction: &Instruction, has_frame: bool) -> bool {
    match (instruction.code(), instruction.op0_register()) {
        (Code::Mov_rm64_r64 | Code::Mov_r64_rm64, Register::RBP) => instruction.op1_register() == Register::RSP,
        (Code::Pop_r64, Register::RBP) | (Code::Leaveq, _) => false,
        _ => has_frame,
    }
}
