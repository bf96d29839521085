/* The image that omptarget-conformance loads. Each kernel runs as one thread, and needs no device runtime.
 * docs/plugins.md has the command that builds it for each kind of device. */
#if defined(__OPENCL_C_VERSION__)
#define KERNEL __kernel
#define GLOBAL __global
#elif defined(__NVPTX__)
#define KERNEL __attribute__((nvptx_kernel))
#define GLOBAL
#elif defined(__AMDGPU__)
#define KERNEL __attribute__((amdgpu_kernel))
#define GLOBAL
#else
#define KERNEL
#define GLOBAL
#endif

GLOBAL unsigned long conformance_total = 42;

/* Adds `amount` to each byte, and to the total. */
KERNEL void conformance_add(GLOBAL void *environment, GLOBAL unsigned char *bytes, unsigned long count,
                            unsigned long amount) {
  for (unsigned long i = 0; i < count; i++)
    bytes[i] += amount;
  conformance_total += amount;
}

/* Has more arguments than any machine has registers for. */
KERNEL void conformance_echo(GLOBAL void *environment, GLOBAL unsigned long *out, unsigned long a, unsigned long b,
                             unsigned long c, unsigned long d, unsigned long e, unsigned long f, unsigned long g,
                             unsigned long h) {
  out[0] = a;
  out[1] = b;
  out[2] = c;
  out[3] = d;
  out[4] = e;
  out[5] = f;
  out[6] = g;
  out[7] = h;
}
