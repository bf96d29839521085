//! The messages between the program and its kernel process.
//!
//! The control socket hands over further sockets. Each of those is a channel, with one request in flight at a time.

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    ffi::CString,
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    ops::Range,
    os::{
        fd::{AsFd, AsRawFd, RawFd},
        unix::net::UnixStream,
    },
    time::{Duration, Instant},
};

/// The kernel process's first request.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub number: i32,
    pub count: i32,
    /// Where device memory lies. The program keeps this range inaccessible.
    pub arena: Range<usize>,
    pub libraries: Vec<CString>,
    /// The processors that kernels may use. If the list is empty, the process keeps the mask that it inherited.
    pub processors: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Symbol {
    pub name: CString,
    pub host_address: usize,
    pub size: usize,
    pub flags: u32,
}

#[derive(Serialize, Deserialize)]
pub struct LaunchRequest {
    pub kernel: usize,
    pub flags: u32,
    pub arguments: Vec<u64>,
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub trips: u64,
    /// The bits of `LIBOMPTARGET_INFO`, which the program may change.
    pub info_flags: u32,
    /// Bytes of `declare target` variables that the kernel should not read.
    pub stale: Vec<Range<usize>>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Setup),
    /// The image's bytes follow. Gives the module, then each symbol's address or kernel, or 0.
    Load {
        image: Range<usize>,
        symbols: Vec<Symbol>,
        libraries: Vec<CString>,
    },
    Unload {
        module: usize,
    },
    /// Gives the block.
    Allocate {
        size: usize,
        host: usize,
    },
    /// Maps the program's file at the address that it has in the program.
    Share {
        path: String,
        address: usize,
        size: usize,
    },
    Free {
        block: usize,
    },
    /// The bytes follow.
    Write {
        to: usize,
        size: usize,
    },
    /// The bytes come before the reply.
    Read {
        from: usize,
        size: usize,
    },
    Launch(LaunchRequest),
    /// Runs the destructors of the images that are still loaded, and checks the canaries of the remaining blocks.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub values: Result<Vec<usize>, Failure>,
    pub violations: Vec<Violation>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// The address that a kernel or a copy could not reach, or 0.
    pub fault_address: usize,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, fault_address: 0 }
    }
}

/// A bad memory access by a kernel.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Violation {
    pub kind: ViolationKind,
    pub address: usize,
    pub is_write: bool,
    /// The instruction, if it is known and lies in a device image.
    pub code: Option<CodeLocation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ViolationKind {
    /// The kernel accessed memory before or after this block, and continued.
    Outside { block: usize },
    /// It read bytes of this block that nothing had written, and continued.
    Unwritten { block: usize },
    /// It read stale bytes of a variable, and continued.
    Stale,
    /// It touched memory that the device does not have, and ended.
    Fault,
    /// It used a value that is not a valid address, and ended.
    WildPointer,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CodeLocation {
    /// Where the image's bytes are in the program.
    pub image: usize,
    pub image_size: usize,
    /// From the image's load address.
    pub offset: usize,
}

/// The purpose of a socket that is sent over the control socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Channel,
    /// The kernel process forks, and this is its child's control socket. One byte comes back on it.
    Fork,
}

const BUFFER_BYTES: usize = 2 << 20;

/// Makes a socket, and gives its other end to the kernel process.
pub fn send_socket(control: &UnixStream, purpose: Purpose) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    for socket in [&ours, &theirs] {
        // A large copy then takes fewer turns. The system may grant less.
        net::sockopt::set_socket_send_buffer_size(socket, BUFFER_BYTES)?;
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut ancillary, sockets) = (SendAncillaryBuffer::new(&mut space), [theirs.as_fd()]);
    ancillary.push(SendAncillaryMessage::ScmRights(&sockets));
    let text = [purpose as u8];
    rustix::io::retry_on_intr(|| {
        net::sendmsg(control, &[IoSlice::new(&text)], &mut ancillary, net::SendFlags::NOSIGNAL)
    })?;
    Ok(ours)
}

/// `None` once the program has ended.
pub fn receive_socket(control: &UnixStream) -> Option<(Purpose, UnixStream)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut ancillary, mut text) = (RecvAncillaryBuffer::new(&mut space), [0]);
    rustix::io::retry_on_intr(|| {
        net::recvmsg(control, &mut [IoSliceMut::new(&mut text)], &mut ancillary, net::RecvFlags::CMSG_CLOEXEC)
    })
    .ok()?;
    let RecvAncillaryMessage::ScmRights(mut sockets) = ancillary.drain().next()? else { return None };
    let purpose = if text[0] == Purpose::Fork as u8 { Purpose::Fork } else { Purpose::Channel };
    Some((purpose, sockets.next()?.into()))
}

const LENGTH_BYTES: usize = size_of::<u64>();

pub fn send(channel: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; LENGTH_BYTES]).map_err(io::Error::other)?;
    let length = (frame.len() - LENGTH_BYTES) as u64;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_ne_bytes());
    send_memory(channel, frame.as_ptr() as usize, frame.len()).map(drop)
}

pub fn receive<T: DeserializeOwned>(mut channel: &UnixStream) -> io::Result<T> {
    poll_briefly(channel);
    let mut length = [0; LENGTH_BYTES];
    channel.read_exact(&mut length)?;
    let mut frame = vec![0; u64::from_ne_bytes(length) as usize];
    channel.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}

/// Polls before blocking, as waking a thread takes longer than most requests do.
fn poll_briefly(channel: &UnixStream) {
    const SPIN_TIME: Duration = Duration::from_micros(15);
    let start = Instant::now();
    let flags = net::RecvFlags::PEEK | net::RecvFlags::DONTWAIT;
    while net::recv(channel, &mut [0_u8], flags).is_err() && start.elapsed() < SPIN_TIME {
        std::hint::spin_loop();
    }
}

/// Sends `size` bytes, and tells whether all were readable. Zeros stand in for those that were not.
pub fn send_memory(channel: &UnixStream, address: usize, size: usize) -> io::Result<bool> {
    // SAFETY: the system checks the range, and only reads it.
    stream(channel, address, size, |socket, at, size| unsafe { libc::send(socket, at as _, size, libc::MSG_NOSIGNAL) })
}

/// Receives `size` bytes, and tells whether all could be stored.
///
/// # Safety
/// Whatever is writable in the range may be overwritten.
pub unsafe fn receive_memory(channel: &UnixStream, address: usize, size: usize) -> io::Result<bool> {
    // SAFETY: the range may be overwritten by this function's contract, and the system refuses what is not writable.
    stream(channel, address, size, |socket, at, size| unsafe { libc::recv(socket, at as _, size, 0) })
}

/// Moves exactly `size` bytes even past a bad address, so that the two sides stay in step.
fn stream(
    channel: &UnixStream,
    address: usize,
    size: usize,
    call: impl Fn(RawFd, usize, usize) -> isize,
) -> io::Result<bool> {
    let (mut done, mut filler) = (0, Vec::<u8>::new());
    while done < size {
        let (at, length) = match filler.len() {
            0 => (address.wrapping_add(done), size - done),
            room => (filler.as_mut_ptr() as usize, room.min(size - done)),
        };
        match call(channel.as_raw_fd(), at, length) {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            moved @ 1.. => done += moved as usize,
            _ => match io::Error::last_os_error() {
                error if error.raw_os_error() == Some(libc::EFAULT) => filler.resize(1 << 16, 0),
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
        }
    }
    Ok(filler.is_empty())
}

/// Each process does this before the other runs, which keeps their output in order.
pub fn flush_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: it is the C library's own stream.
    unsafe { libc::fflush(stdout) };
}
