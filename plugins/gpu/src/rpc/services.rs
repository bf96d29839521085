//! What the server does for each opcode. A stream or a function that a kernel names is trusted like any other pointer
//! of the program's, unless it is null.

use super::{
    Allocator,
    heap::Heap,
    port::{Packet, Port, bounded, is_int, packet},
    printf::Format,
};
use libc::{FILE, c_char, c_int, c_void};
use omptarget_sdk::{
    Error, Result, ffi, rpc_handler,
    support::{lock::Lock, message},
};
use std::{iter, mem, ptr};

unsafe extern "C" {
    static stdin: *mut FILE;
    static stdout: *mut FILE;
    static stderr: *mut FILE;
    safe fn quick_exit(status: c_int) -> !;
}

/// An opcode's top byte names its family. LLVM 19 has only the C library's, and leaves the byte 0.
const C_LIBRARY: u8 = b'c';
const OFFLOAD_HOST_CALL: u32 = u32::from_be_bytes([b'o', 0, 0, 0]);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Target {
    Stdout,
    Stderr,
    /// The call begins with a packet that names it.
    Stream,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Service {
    Nothing,
    Exit,
    Abort,
    Fwrite(Target),
    Puts,
    /// AMD's `va_list` has no padding between the arguments.
    Printf {
        target: Target,
        is_packed: bool,
    },
    Fread,
    Fgets,
    Fopen,
    Fclose,
    Feof,
    Ferror,
    Clearerr,
    Fseek,
    Ftell,
    Fflush,
    Ungetc,
    Remove,
    Rename,
    System,
    Malloc,
    Free,
    HostCall,
}

/// The service, and its name in C.
fn look_up(opcode: u32) -> Option<(Service, &'static str)> {
    use {Service::*, Target::*};
    let number = match opcode.to_be_bytes() {
        _ if opcode == OFFLOAD_HOST_CALL => 12,
        [0 | C_LIBRARY, 0, 0, number] => usize::from(number),
        _ => return None,
    };
    Some(match number {
        0 => (Nothing, "nothing"),
        1 => (Exit, "exit"),
        2..=4 => (Fwrite([Stdout, Stderr, Stream][number - 2]), "fwrite"),
        5 => (Puts, "puts"),
        6 => (Fread, "fread"),
        7 => (Fgets, "fgets"),
        8 => (Fopen, "fopen"),
        9 => (Fclose, "fclose"),
        10 => (Malloc, "malloc"),
        11 => (Free, "free"),
        12 => (HostCall, "a host function"),
        13 => (Abort, "abort"),
        14 => (Feof, "feof"),
        15 => (Ferror, "ferror"),
        16 => (Clearerr, "clearerr"),
        17 => (Fseek, "fseek"),
        18 => (Ftell, "ftell"),
        19 => (Fflush, "fflush"),
        20 => (Ungetc, "ungetc"),
        21..=26 => (Printf { target: [Stdout, Stderr, Stream][(number - 21) % 3], is_packed: number >= 24 }, "printf"),
        27 => (Remove, "remove"),
        28 => (Rename, "rename"),
        29 => (System, "system"),
        _ => return None,
    })
}

pub(super) fn describe(opcode: u32) -> String {
    match (look_up(opcode), opcode.to_be_bytes()[0]) {
        (Some((_, name)), _) => name.into(),
        (None, b'f') => format!("RPC opcode {opcode:#010x}, of Flang's input and output"),
        (None, _) => format!("RPC opcode {opcode:#010x}"),
    }
}

pub(super) fn serve(port: &mut Port<'_>, heap: &Lock<Heap>, allocator: &Allocator) -> Result<()> {
    // SAFETY: the port is open and untouched, and begins as the plugin interface says.
    match rpc_handler().map_or(ffi::TGT_RPC_UNHANDLED, |handler| unsafe { handler(port.as_raw(), port.lane_count) }) {
        ffi::TGT_RPC_SUCCESS => return Ok(()),
        ffi::TGT_RPC_UNHANDLED => {}
        status => return Err(Error::new(format_args!("the program's handler gave the status {status:#x}"))),
    }
    let unknown = || Error::new("neither this runtime nor a handler from __tgt_register_rpc_callback knows it");
    match look_up(port.opcode()).ok_or_else(unknown)?.0 {
        Service::Nothing => Ok(()),
        service @ (Service::Exit | Service::Abort) => end_process(port, service),
        Service::Fwrite(target) => fwrite(port, target, b""),
        Service::Puts => fwrite(port, Target::Stdout, b"\n"),
        Service::Printf { target, is_packed } => printf(port, target, is_packed),
        service @ (Service::Fread | Service::Fgets) => read(port, service),
        service @ (Service::Fopen | Service::Remove | Service::Rename | Service::System) => with_texts(port, service),
        Service::Malloc => {
            answer(port, |[size, ..]| Ok(Heap::allocate(heap, allocator, size as usize).unwrap_or(0) as i64))
        }
        Service::Free => port.receive()?.iter().try_for_each(|packet| heap.lock().free(packet[0] as usize)),
        Service::HostCall => host_call(port),
        service => answer(port, |packet| on_stream(service, packet)),
    }
}

/// One packet from each lane, and one word back.
fn answer(port: &mut Port<'_>, work: impl Fn(Packet) -> Result<i64>) -> Result<()> {
    let results = port.receive()?.into_iter().map(work).collect::<Result<Vec<_>>>()?;
    port.reply(results.into_iter().map(|result| result as u64))
}

/// The low bits of a kernel's handle mark the three standard streams.
fn stream(handle: u64) -> Result<*mut FILE> {
    // SAFETY: the C library sets these variables before any code of the program runs.
    let file = unsafe { [handle as *mut FILE, stdin, stdout, stderr] }[handle as usize & 3];
    if file.is_null() { Err(Error::new("the stream is null")) } else { Ok(file) }
}

/// The stream of each lane, and maybe more.
fn streams(port: &mut Port<'_>, target: Target) -> Result<Vec<*mut FILE>> {
    match target {
        Target::Stdout => iter::repeat_n(2, port.lane_count as usize).map(stream).collect(),
        Target::Stderr => iter::repeat_n(3, port.lane_count as usize).map(stream).collect(),
        Target::Stream => port.receive()?.iter().map(|packet| stream(packet[0])).collect(),
    }
}

/// In one call, so that no other thread's output comes between the bytes.
fn write(file: *mut FILE, bytes: &[u8]) -> usize {
    // SAFETY: the slice is readable, and the file is a stream of the program's that `stream` has found not null.
    unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), file) }
}

fn fwrite(port: &mut Port<'_>, target: Target, ending: &[u8]) -> Result<()> {
    let lanes = streams(port, target)?.into_iter().zip(port.receive_bytes()?);
    port.reply(lanes.map(|(file, bytes)| write(file, &[&bytes, ending].concat()) as u64))
}

/// The client sends the format, then as many bytes of arguments as that needs, then each string that it is asked for.
fn printf(port: &mut Port<'_>, target: Target, is_packed: bool) -> Result<()> {
    let (files, texts) = (streams(port, target)?, port.receive_bytes()?);
    let formats = texts.iter().map(|text| Format::parse(text, is_packed)).collect::<Result<Vec<_>>>()?;
    port.reply(formats.iter().map(|format| format.argument_bytes as u64))?;
    let arguments = port.receive_bytes()?;
    let addresses = formats.iter().zip(&arguments).map(|(format, arguments)| format.string_addresses(arguments));
    let addresses = addresses.collect::<Result<Vec<_>>>()?;
    let mut strings = vec![(Vec::new(), 0); formats.len()];
    for round in 0..addresses.iter().map(Vec::len).max().unwrap_or(0) {
        port.send(addresses.iter().map(|lane| packet(0, lane.get(round).copied().unwrap_or(0))))?;
        for ((strings, bytes), string) in strings.iter_mut().zip(port.receive_bytes()?) {
            *bytes = bounded((*bytes + string.len()) as u64)?;
            strings.push(string);
        }
    }
    let print = |(lane, format): (usize, &Format<'_>)| {
        let text = format.expand(&arguments[lane], &strings[lane].0)?;
        Ok(if write(files[lane], &text) == text.len() { text.len() as u64 } else { -1i64 as u64 })
    };
    let results = formats.iter().enumerate().map(print).collect::<Result<Vec<_>>>()?;
    port.reply(results)
}

fn read(port: &mut Port<'_>, service: Service) -> Result<()> {
    let read_one = |[size, handle, ..]: Packet| {
        let (mut bytes, file) = (vec![0u8; bounded(size)?], stream(handle)?);
        let start = bytes.as_mut_ptr();
        // SAFETY: the buffer has `size` bytes, a line in it ends in a zero, and the file is a stream of the program's.
        let length = unsafe {
            match service {
                Service::Fread => libc::fread(start.cast(), 1, size as usize, file),
                _ if size == 0 || libc::fgets(start.cast(), size as c_int, file).is_null() => 0,
                _ => libc::strlen(start.cast()) + 1,
            }
        };
        bytes.truncate(length);
        Ok(bytes)
    };
    let lanes = port.receive()?.into_iter().map(read_one).collect::<Result<Vec<_>>>()?;
    port.send_bytes(&lanes)?;
    if service == Service::Fread { port.reply(lanes.iter().map(|bytes| bytes.len() as u64)) } else { Ok(()) }
}

fn on_stream(service: Service, [first, second, third, ..]: Packet) -> Result<i64> {
    let file = match service {
        Service::Fflush if first == 0 => ptr::null_mut(),
        Service::Ungetc => stream(second)?,
        _ => stream(first)?,
    };
    // SAFETY: the file is a stream of the program's, and is null only for `fflush`, which then takes them all.
    Ok(unsafe {
        match service {
            Service::Fclose => libc::fclose(file).into(),
            Service::Feof => libc::feof(file).into(),
            Service::Ferror => libc::ferror(file).into(),
            Service::Fseek if is_int(third) => libc::fseek(file, second as i64, third as c_int).into(),
            // The `ftell` of LLVM 19 to 23 uses the opcode of `fseek`, and writes only the stream into the packet.
            Service::Fseek | Service::Ftell => libc::ftell(file),
            Service::Fflush => libc::fflush(file).into(),
            Service::Ungetc => libc::ungetc(first as c_int, file).into(),
            _ => {
                libc::clearerr(file);
                0
            }
        }
    })
}

/// The services whose arguments are one or two C strings.
fn with_texts(port: &mut Port<'_>, service: Service) -> Result<()> {
    let firsts = port.receive_bytes()?;
    let seconds = match service {
        Service::Fopen => port.receive()?.iter().map(|mode| bytemuck::bytes_of(mode).to_vec()).collect(),
        Service::Rename => port.receive_bytes()?,
        _ => vec![Vec::new(); firsts.len()],
    };
    port.reply(firsts.into_iter().zip(seconds).map(|(first, second)| {
        let texts = [first, second].map(|text| [&text[..], b"\0"].concat());
        let [first, second] = texts.each_ref().map(|text| text.as_ptr().cast::<c_char>());
        // SAFETY: each text has just been given a zero at its end.
        unsafe {
            match service {
                Service::Fopen => libc::fopen(first, second) as u64,
                Service::Rename => libc::rename(first, second) as u64,
                Service::Remove => libc::remove(first) as u64,
                _ => libc::system(first) as u64,
            }
        }
    }))
}

fn host_call(port: &mut Port<'_>) -> Result<()> {
    type Function = unsafe extern "C" fn(*mut c_void) -> u64;
    let call = |(bytes, packet): (Vec<u8>, Packet)| {
        // Aligned for any type, as `malloc` would give it.
        let mut argument = vec![0u128; bytes.len().div_ceil(size_of::<u128>()).max(1)];
        bytemuck::cast_slice_mut(&mut argument)[..bytes.len()].copy_from_slice(&bytes);
        // SAFETY: an `Option` of a function takes any address, and null is `None`.
        let function = unsafe { mem::transmute::<usize, Option<Function>>(packet[0] as usize) };
        let function = function.ok_or_else(|| Error::new("its address is null"))?;
        // SAFETY: the program passes a host function of this type. One without a result leaves a value that is unused.
        Ok(unsafe { function(argument.as_mut_ptr().cast()) })
    };
    let results = port.receive_bytes()?.into_iter().zip(port.receive()?).map(call).collect::<Result<Vec<_>>>()?;
    port.reply(results)
}

/// Exit handlers do not run, since they could wait for the kernel whose other threads are still running.
fn end_process(port: &mut Port<'_>, service: Service) -> Result<()> {
    answer(port, |_| Ok(0))?;
    let status = port.receive()?.first().map_or(0, |packet| packet[0] as c_int);
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    if service == Service::Abort {
        message::print("error", "a kernel called abort");
        std::process::abort();
    }
    quick_exit(status)
}
