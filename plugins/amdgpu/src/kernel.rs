//! Kernels and their launches.

use crate::{
    code_object::KernelMetadata,
    device::{AmdGpu, Pending},
    hsa::hsa_kernel_dispatch_packet_t,
    stream::Stream,
};
use omptarget_gpu::{Geometry, words::damaged};
use omptarget_sdk::{Error, Launch, Result, ffi};
use std::ops::Range;

/// What LLVM gives a kernel whose stack the compiler could not bound.
const DEFAULT_STACK_BYTES: u64 = 16 << 10;
/// The most stack that ROCr gives the threads of a wave together.
const WAVE_STACK_BYTES: u64 = 8_387_584;
/// No compiler comes near it. It bounds what a damaged image can make a launch allocate.
const MOST_ARGUMENT_BYTES: u32 = 1 << 24;

/// A parameter that the runtime supplies. Those that are not listed stay zero.
#[derive(Debug, Clone, Copy)]
enum Hidden {
    Teams(usize),
    Threads(usize),
    Dimensions,
    SharedBytes,
}

impl Hidden {
    fn named(name: &str) -> Option<Self> {
        let axis = |prefix| ["x", "y", "z"].into_iter().position(|axis| name.strip_prefix(prefix) == Some(axis));
        match name {
            "grid_dims" => Some(Self::Dimensions),
            "dynamic_lds_size" => Some(Self::SharedBytes),
            _ => axis("block_count_").map(Self::Teams).or_else(|| axis("group_size_").map(Self::Threads)),
        }
    }
}

/// Stores as many of a word's low bytes as the parameter has.
#[inline]
fn store(parameter: &mut [u8], word: u64) {
    match parameter.first_chunk_mut() {
        Some(whole) => *whole = word.to_le_bytes(),
        None => parameter.copy_from_slice(&word.to_le_bytes()[..parameter.len()]),
    }
}

/// A kernel's code on one GPU.
pub(crate) struct Function {
    /// The address of its descriptor.
    object: u64,
    /// Where each parameter lies among the `argument_bytes`.
    explicit: Vec<Range<usize>>,
    hidden: Vec<(Range<usize>, Hidden)>,
    argument_bytes: usize,
    shared_bytes: u32,
    stack_bytes: u64,
    most_stack_bytes: u64,
    max_threads: u32,
}

impl Function {
    /// `dynamic_stack_bytes` is `LIBOMPTARGET_STACK_SIZE`.
    pub(crate) fn new(metadata: &KernelMetadata, object: u64, dynamic_stack_bytes: Option<u64>) -> Result<Self> {
        let (mut explicit, mut hidden) = (Vec::new(), Vec::new());
        let argument_bytes = metadata.argument_bytes.min(MOST_ARGUMENT_BYTES) as usize;
        for parameter in &metadata.parameters {
            let bytes = parameter.offset as usize..parameter.offset as usize + parameter.size as usize;
            if bytes.end > argument_bytes {
                return Err(damaged(format_args!("a parameter of {} lies outside its arguments", metadata.name)));
            }
            match parameter.kind.strip_prefix("hidden_") {
                None => explicit.push(bytes),
                Some(name) => hidden.extend(Hidden::named(name).map(|which| (bytes, which))),
            }
        }
        // The fixed size covers only the frames that the compiler could follow, so the rest comes on top.
        let dynamic = if metadata.has_dynamic_stack { dynamic_stack_bytes.unwrap_or(DEFAULT_STACK_BYTES) } else { 0 };
        Ok(Self {
            object,
            explicit,
            hidden,
            argument_bytes,
            shared_bytes: metadata.shared_bytes,
            stack_bytes: dynamic.saturating_add(metadata.stack_bytes.into()),
            most_stack_bytes: WAVE_STACK_BYTES / u64::from(metadata.wavefront.max(1)),
            max_threads: metadata.max_threads,
        })
    }

    #[inline]
    fn explicit_bytes(&self) -> usize {
        self.explicit.last().map_or(0, |last| last.end)
    }

    #[inline]
    fn check(&self, launch: &Launch<'_>) -> Result<()> {
        let (unit, taken, passed, fits) = if launch.flags & ffi::TGT_LAUNCH_PACKED == 0 {
            let (taken, passed) = (self.explicit.len(), launch.arguments.len());
            ("arguments", taken, passed, taken == passed)
        } else {
            // Clang packs them as a structure, with padding at its end.
            let (taken, passed) = (self.explicit_bytes(), launch.packed_bytes);
            ("bytes of arguments", taken, passed, taken <= passed)
        };
        if !fits {
            return Err(Error::new(format_args!("the kernel takes {taken} {unit}, and the program passes {passed}")));
        }
        if self.stack_bytes > self.most_stack_bytes {
            return Err(Error::new(format_args!(
                "the kernel's variables and LIBOMPTARGET_STACK_SIZE need a stack of {} bytes, and the GPU gives a \
                 thread at most {}",
                self.stack_bytes, self.most_stack_bytes
            )));
        }
        Ok(())
    }

    /// # Safety
    /// The launch's arguments have the values that the kernel expects, and the geometry is within its limits.
    #[inline]
    pub(crate) unsafe fn launch(
        &self,
        stream: &Stream,
        geometry: &Geometry,
        launch: &Launch<'_>,
        exclusive: bool,
    ) -> Result<()> {
        self.check(launch)?;
        let &Geometry { teams, threads, shared_bytes } = geometry;
        let grid = [0, 1, 2].map(|axis| teams[axis] * threads[axis]);
        let dimensions = grid.iter().rposition(|&size| size > 1).unwrap_or(0) as u16 + 1;
        let packet = hsa_kernel_dispatch_packet_t {
            setup: dimensions,
            workgroup_size_x: threads[0] as u16,
            workgroup_size_y: threads[1] as u16,
            workgroup_size_z: threads[2] as u16,
            grid_size_x: grid[0],
            grid_size_y: grid[1],
            grid_size_z: grid[2],
            private_segment_size: self.stack_bytes as u32,
            group_segment_size: self.shared_bytes + shared_bytes,
            kernel_object: self.object,
            ..Default::default()
        };
        let write = |arguments: &mut [u8]| {
            if launch.flags & ffi::TGT_LAUNCH_PACKED == 0 {
                let words = self.explicit.iter().zip(&*launch.arguments);
                words.for_each(|(bytes, &word)| store(&mut arguments[bytes.clone()], word));
            } else {
                let size = self.explicit_bytes();
                arguments[..size].copy_from_slice(&object::bytes_of_slice(launch.arguments)[..size]);
            }
            for (bytes, which) in &self.hidden {
                let value = match *which {
                    Hidden::Teams(axis) => teams[axis],
                    Hidden::Threads(axis) => threads[axis],
                    Hidden::Dimensions => dimensions.into(),
                    Hidden::SharedBytes => shared_bytes,
                };
                store(&mut arguments[bytes.clone()], value.into());
            }
        };
        // SAFETY: the contract above covers the values and the geometry, and `check` their number and the stack.
        unsafe { stream.0.borrow_mut().launch(packet, exclusive, self.argument_bytes, write) }
    }
}

pub struct Kernel {
    pub(crate) description: omptarget_gpu::Kernel,
    pub(crate) function: Function,
    /// It shares a reduction buffer with its image's other kernels.
    pub(crate) exclusive: bool,
    pub(crate) calls_host: bool,
}

impl Kernel {
    /// # Safety
    /// The arguments are those that the kernel expects.
    #[inline]
    pub(crate) unsafe fn launch(&self, device: &AmdGpu, mut launch: Launch<'_>, queue: &mut Pending) -> Result<()> {
        let Self { description, function, exclusive, .. } = self;
        let mut geometry = device.gpu.geometry(description, function.max_threads.min(device.max_threads), &launch)?;
        let room = device.context.agent.shared_bytes.saturating_sub(function.shared_bytes);
        geometry.shared_bytes = description.fit_shared_memory(geometry.shared_bytes, Some(room), &launch)?;
        let stream = device.queues.stream_for_launch(description, &geometry, &mut launch, queue)?;
        // SAFETY: the contract above covers the arguments, and the geometry was fitted to the kernel just now.
        unsafe { function.launch(stream, &geometry, &launch, *exclusive) }
    }
}
