//! The memory that a kernel shares with the server, and the turns that they take on it.
//!
//! Each port has two mailboxes, a header, and a packet for each lane. Each side writes only its own mailbox. The packets
//! are the server's while the mailboxes differ, and a side hands them over by flipping its own.

use omptarget_sdk::{Error, Result, support::lock::Backoff};
use std::{
    ffi::c_void,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

pub(super) type Packet = [u64; 8];
const PACKET_BYTES: usize = size_of::<Packet>();
/// A client rings the doorbell only if that is not zero. The server polls instead.
const DOORBELL_BYTES: usize = 64;

/// A packet from the server. Its third word is no `int`, so that `is_int` tells whether a client has written one there.
pub(super) const fn packet(first: u64, second: u64) -> Packet {
    [first, second, 0x8080_8080_8080_8080, 0, 0, 0, 0, 0]
}

pub(super) fn is_int(word: u64) -> bool {
    i32::try_from(word as i64).is_ok()
}

/// The most that one thread may send or receive in one piece of a call.
pub(super) const MOST_BYTES: usize = 64 << 20;

pub(super) fn bounded(size: u64) -> Result<usize> {
    if size > MOST_BYTES as u64 {
        return Err(Error::new(format_args!("it moves {size} bytes at once, and the limit is {MOST_BYTES}")));
    }
    Ok(size as usize)
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Header {
    lanes: u64,
    /// LLVM 19 writes only the lower half, so the upper must start as zero.
    opcode: u32,
}

/// It begins like `rpc::Process` of LLVM 23, for the handlers that the program registers.
#[repr(C)]
#[derive(Debug)]
pub(crate) struct Ports {
    count: u32,
    doorbell: usize,
    client_mailboxes: usize,
    server_mailboxes: usize,
    headers: usize,
    packets: usize,
    pub(super) lanes: u32,
}

impl Ports {
    /// Where the parts lie in a block, and where the last ends.
    fn lay_out(block: usize, count: u32, lanes: u32) -> (Self, usize) {
        let (ports, mailbox_bytes) = (count as usize, count as usize * size_of::<u32>());
        let server_mailboxes = block + DOORBELL_BYTES;
        let client_mailboxes = server_mailboxes + mailbox_bytes;
        let headers = client_mailboxes + mailbox_bytes;
        let packets = headers + ports * size_of::<Header>();
        let end = packets + ports * lanes as usize * PACKET_BYTES;
        (Self { count, doorbell: block, client_mailboxes, server_mailboxes, headers, packets, lanes }, end)
    }

    pub(super) fn bytes(count: u32, lanes: u32) -> usize {
        Self::lay_out(0, count, lanes).1
    }

    /// # Safety
    /// The block is `bytes` of host memory, aligned to 8, that only clients of these ports will use, and never freed.
    pub(super) unsafe fn new(block: usize, count: u32, lanes: u32) -> Self {
        let (ports, end) = Self::lay_out(block, count, lanes);
        // SAFETY: `lay_out` has divided the block, which the contract above makes writable.
        unsafe {
            ptr::write_bytes(block as *mut u8, 0, ports.packets - block);
            (ports.packets..end).step_by(PACKET_BYTES).for_each(|at| (at as *mut Packet).write(packet(0, 0)));
        }
        ports
    }

    /// # Safety
    /// No image is connected to the ports.
    pub(super) unsafe fn clear_headers(&self) {
        // SAFETY: each port has a header. Without a client there is no request, and so nobody who reads one.
        unsafe { ptr::write_bytes(self.headers as *mut Header, 0, self.count as usize) };
    }

    pub(super) fn client_fields(&self, has_doorbell: bool) -> Vec<usize> {
        let mut fields = vec![self.count as usize];
        fields.extend(has_doorbell.then_some(self.doorbell));
        fields.extend([self.server_mailboxes, self.client_mailboxes, self.headers, self.packets]);
        fields
    }

    fn mailboxes(&self, start: usize) -> &[AtomicU32] {
        // SAFETY: `new` was promised the block for good, and zeroed this part. Both sides use it only atomically.
        unsafe { std::slice::from_raw_parts(start as *const AtomicU32, self.count as usize) }
    }

    /// The value of the server's mailbox, if it is the server's turn at the port.
    pub(super) fn request_at(&self, index: usize) -> Option<u32> {
        let own = self.mailboxes(self.server_mailboxes)[index].load(Ordering::Acquire);
        (own != self.mailboxes(self.client_mailboxes)[index].load(Ordering::Acquire)).then_some(own)
    }

    /// The ports at which it is the server's turn.
    pub(super) fn requests(&self) -> impl Iterator<Item = (usize, u32)> {
        (0..self.count as usize).filter_map(|index| Some((index, self.request_at(index)?)))
    }
}

/// One call. It begins like `rpc::Server::Port` of LLVM 23, and a registered handler changes those fields as we do.
#[repr(C)]
pub(super) struct Port<'a> {
    ports: &'a Ports,
    /// The host has one lane.
    host_lanes: u64,
    pub(super) lane_count: u32,
    index: u32,
    own_mailbox: u32,
    has_received: bool,
    has_turn: bool,
    header: Header,
    /// Once it is set, the kernel may be gone.
    failure: &'a OnceLock<Error>,
}

impl<'a> Port<'a> {
    /// Takes an item of `Ports::requests`. Only the server's thread opens ports.
    pub(super) fn open(ports: &'a Ports, (index, own_mailbox): (usize, u32), failure: &'a OnceLock<Error>) -> Self {
        // SAFETY: the index has a mailbox and so a header, which the client wrote before it handed the port over.
        let header = unsafe { (ports.headers as *const Header).add(index).read_volatile() };
        let (lane_count, index) = (ports.lanes, index as u32);
        Self {
            ports,
            host_lanes: 1,
            lane_count,
            index,
            own_mailbox,
            has_received: false,
            has_turn: true,
            header,
            failure,
        }
    }

    pub(super) fn opcode(&self) -> u32 {
        self.header.opcode
    }

    pub(super) fn as_raw(&mut self) -> *mut c_void {
        ptr::from_mut(self).cast()
    }

    /// The packet of each lane that takes part in the call.
    fn packets(&self) -> impl Iterator<Item = *mut Packet> + use<> {
        let (lanes, count) = (self.header.lanes, self.lane_count as usize);
        let first = self.ports.packets + self.index as usize * count * PACKET_BYTES;
        (0..count).filter(move |lane| lanes >> lane & 1 != 0).map(move |lane| (first + lane * PACKET_BYTES) as _)
    }

    fn hand_over(&mut self) {
        self.own_mailbox ^= 1;
        self.ports.mailboxes(self.ports.server_mailboxes)[self.index as usize]
            .store(self.own_mailbox, Ordering::Release);
        (self.has_turn, self.has_received) = (false, false);
    }

    fn wait_for_turn(&mut self) -> Result<()> {
        let mut backoff = Backoff::default();
        while !self.has_turn && self.ports.request_at(self.index as usize).is_none() {
            self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))?;
            backoff.pause();
        }
        self.has_turn = true;
        Ok(())
    }

    /// A packet from each lane. They are copies, so the kernel cannot change what has been checked.
    pub(super) fn receive(&mut self) -> Result<Vec<Packet>> {
        if self.has_received {
            self.hand_over();
        }
        self.wait_for_turn()?;
        self.has_received = true;
        // SAFETY: `packets` stays within this port's part of the block, and it is the server's turn.
        Ok(self.packets().map(|packet| unsafe { packet.read_volatile() }).collect())
    }

    /// A packet to each lane. Lanes beyond the last get zeros.
    pub(super) fn send(&mut self, packets: impl IntoIterator<Item = Packet>) -> Result<()> {
        self.wait_for_turn()?;
        let mut packets = packets.into_iter();
        // SAFETY: `packets` stays within this port's part of the block, and it is the server's turn.
        self.packets().for_each(|to| unsafe { to.write_volatile(packets.next().unwrap_or(packet(0, 0))) });
        self.hand_over();
        Ok(())
    }

    /// A word to each lane.
    pub(super) fn reply(&mut self, words: impl IntoIterator<Item = u64>) -> Result<()> {
        self.send(words.into_iter().map(|word| packet(word, 0)))
    }

    /// Bytes from each lane. They follow their length through as many packets as the longest needs.
    pub(super) fn receive_bytes(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut packets = self.receive()?;
        let sizes = packets.iter().map(|packet| bounded(packet[0])).collect::<Result<Vec<_>>>()?;
        let (mut lanes, mut first_word) = (vec![Vec::new(); sizes.len()], 1);
        loop {
            for ((bytes, size), packet) in lanes.iter_mut().zip(&sizes).zip(&packets) {
                let content: &[u8] = bytemuck::cast_slice(&packet[first_word..]);
                bytes.extend(&content[..content.len().min(size - bytes.len())]);
            }
            if lanes.iter().map(Vec::len).eq(sizes.iter().copied()) {
                return Ok(lanes);
            }
            (packets, first_word) = (self.receive()?, 0);
        }
    }

    /// Bytes to each lane, in the same form.
    pub(super) fn send_bytes(&mut self, lanes: &[Vec<u8>]) -> Result<()> {
        let framed: Vec<_> = lanes.iter().map(|bytes| [&bytes.len().to_le_bytes()[..], bytes].concat()).collect();
        let longest = framed.iter().map(Vec::len).max().unwrap_or(1);
        (0..longest).step_by(PACKET_BYTES).try_for_each(|start| {
            self.send(framed.iter().map(|bytes| {
                let (mut packet, rest) = (packet(0, 0), bytes.get(start..).unwrap_or_default());
                bytemuck::bytes_of_mut(&mut packet).iter_mut().zip(rest).for_each(|(to, byte)| *to = *byte);
                packet
            }))
        })
    }

    /// Ends the call. If the client still waits, it gets zeros.
    pub(super) fn close(mut self) {
        if self.has_turn {
            // It is the server's turn, so this does not wait and cannot fail.
            drop(self.send([]));
        }
    }
}
