// Kernels that call the host, through a client with the layout of LLVM 20 to 22.
// RELEASES: 19-
// FLAGS: -g -O1
#define RPC_RELEASE 22
#include "routines.h"
#include "rpc_basics.h"
#include <unistd.h>

// STDOUT: ^42 words 2.50$
// STDOUT: ^a line$
CASE(basics) { print_allocate_and_call(); }

static char *printed;
static size_t printed_bytes;

static uint64_t open_stream(void) { return (uint64_t)open_memstream(&printed, &printed_bytes); }

// The kernel prints a structure of the arguments, and the host prints the same arguments.
#define COMPARE(opcode, layout, fields, format, ...)                             \
  {                                                                              \
    uint64_t stream = open_stream();                                             \
    int length = 0;                                                              \
    _Pragma("omp target map(from : length)") {                                   \
      struct layout fields arguments = {__VA_ARGS__};                            \
      length = omp_is_initial_device() + rpc_printf(opcode, stream, format, &arguments); \
    }                                                                            \
    fclose((FILE *)stream);                                                      \
    char expected[400];                                                          \
    EXPECT(length, snprintf(expected, sizeof expected, format, __VA_ARGS__));    \
    if (strcmp(printed, expected) != 0) failures += printf("\"%s\" is not \"%s\"\n", printed, expected); \
  }
#define PLAIN(fields, ...) COMPARE(RPC_FPRINTF, , fields, __VA_ARGS__)
#define PACKED(fields, ...) COMPARE(RPC_FPRINTF_PACKED, __attribute__((packed)), fields, __VA_ARGS__)

CASE(printf_agrees_with_the_hosts) {
  PLAIN({ int a; long b; int c; int d; size_t e; }, "%+d|%ld|%hhd|%hu|%#zx|%%", -7, -(1L << 40), (char)200, (short)-1, 255ul)
  PACKED({ int a; long b; int c; double d; }, "%05d|%-20lu|%c|%10.3e", -7, -1ul, 'x', 1234.5678)
  PLAIN({ int a; int b; double c; int d; unsigned e; }, "%*.*f|%*o|", 12, 2, -1.005, -6, 8u)
  PACKED({ int a; const char *b; const char *c; void *d; }, "%.*s|%8s|%p", 3, "abcdef", "right", (void *)0x1230)
  PLAIN({ double a; double b; double c; int d; }, "%g|%a|%.0F|%.d|", 1e-5, 0.75, 1e22, 0)
  PLAIN({ const char *a; const char *b; }, "a format that needs more than the first packet's fifty-six bytes: %s%s", "",
        "and a string that needs more than two packets, which hold fifty-six and sixty-four bytes, so that a third is needed for its end")
}

// STDOUT: ^7%$
// STDOUT: ^%y 8 %, %5$
CASE(a_stray_percent_sign_is_text) {
  int length = 0;
#pragma omp target map(length)
  {
    int values[] = {7 + omp_is_initial_device(), 8};
    length = rpc_printf(RPC_PRINTF, 0, "%d%\n%y %d %3%, %5", values);
  }
  EXPECT(length, 13);
}

// Each thread's strings have another length, and half of the threads have one string fewer.
CASE(every_thread_prints_its_own_line) {
  enum { THREADS = 2 * 96 };
  uint64_t stream = open_stream();
  char text[THREADS + 1] = "";
  memset(text, 'x', THREADS);
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(96) map(to : text)
  for (int i = 0; i < THREADS; i++) {
    struct {
      int number;
      const char *first, *second;
    } arguments = {i + omp_is_initial_device(), i % 2 ? text + THREADS - 1 : NULL, text + THREADS - i};
    rpc_printf(RPC_FPRINTF, stream, "%d %s <%s>\n", &arguments);
  }
  fclose((FILE *)stream);
  size_t total = 0;
  for (int i = 0; i < THREADS; i++) {
    char line[THREADS + 32];
    total += sprintf(line, "%d %s <%s>\n", i, i % 2 ? "x" : "(null)", text + THREADS - i);
    CHECK(strstr(printed, line));
  }
  EXPECT(printed_bytes, total);
}

CASE(files) {
  char path[] = "/tmp/omptarget-rpc-XXXXXX", moved[sizeof path + 1], line[100] = "", rest[100] = "";
  close(mkstemp(path));
  sprintf(moved, "%s2", path);
  int64_t results[13];
#pragma omp target map(to : path, moved) map(line, rest) map(from : results)
  {
    int64_t *result = results;
    rpc_port port = rpc_open(RPC_FOPEN);
    rpc_send_text(&port, path);
    rpc_send(&port, (rpc_packet){{'w' | '+' << 8}});
    uint64_t file = rpc_result(&port);
    *result++ = rpc_write(RPC_WRITE_STREAM, file, "first\nthe second line, which is longer than what the first packet can hold");
    *result++ = rpc_call(RPC_FFLUSH, file, 0, 0) + omp_is_initial_device();
    *result++ = rpc_call(RPC_FSEEK, file, 1, SEEK_SET);
    *result++ = rpc_call(RPC_FTELL, file, 0, 0);
    *result++ = rpc_call(RPC_UNGETC, 'F', file, 0);
    port = rpc_open(RPC_FGETS);
    rpc_send(&port, (rpc_packet){{sizeof line, file}});
    *result++ = rpc_receive_bytes(&port, line);
    rpc_close();
    port = rpc_open(RPC_FREAD);
    rpc_send(&port, (rpc_packet){{sizeof rest, file}});
    rpc_receive_bytes(&port, rest);
    *result++ = rpc_result(&port);
    *result++ = rpc_call(RPC_FEOF, file, 0, 0) != 0;
    rpc_call(RPC_CLEARERR, file, 0, 0);
    *result++ = rpc_call(RPC_FEOF, file, 0, 0) | rpc_call(RPC_FERROR, file, 0, 0);
    *result++ = rpc_call(RPC_FCLOSE, file, 0, 0);
    port = rpc_open(RPC_RENAME);
    rpc_send_text(&port, path);
    rpc_send_text(&port, moved);
    *result++ = rpc_result(&port);
    *result++ = rpc_write(RPC_REMOVE, 0, moved);
    *result++ = rpc_write(RPC_SYSTEM, 0, "exit 3");
  }
  const int64_t expected[] = {74, 0, 0, 1, 'F', 7, 68, 1, 0, 0, 0, 0, 3 << 8};
  for (int i = 0; i < 13; i++) EXPECT(results[i], expected[i]);
  CHECK(!strcmp(line, "First\n") && !strcmp(rest, "the second line, which is longer than what the first packet can hold"));
  CHECK(access(path, F_OK) != 0 && access(moved, F_OK) != 0);
}

// LLVM's ftell has the opcode of fseek, and leaves the offset and the origin as the last call left them.
CASE(llvms_ftell_does_not_seek) {
  FILE *stream = tmpfile();
  fputs("eight ch\nand the rest", stream);
  uint64_t file = (uint64_t)stream;
  int64_t results[6];
#pragma omp target map(from : results)
  {
    char line[100];
    results[0] = rpc_ftell(file) + omp_is_initial_device();
    results[1] = rpc_call(RPC_FSEEK, file, 0, -1);
    results[2] = rpc_call(RPC_FSEEK, file, 1, SEEK_SET);
    results[3] = rpc_ftell(file);
    rpc_port port = rpc_open(RPC_FGETS);
    rpc_send(&port, (rpc_packet){{sizeof line, file}});
    rpc_receive_bytes(&port, line);
    rpc_close();
    results[4] = rpc_ftell(file);
    rpc_free(NULL);
    results[5] = rpc_ftell(file);
  }
  const int64_t expected[] = {21, -1, 0, 1, 9, 9};
  for (int i = 0; i < 6; i++) EXPECT(results[i], expected[i]);
  fclose(stream);
}

CASE(blocks_outlast_a_kernel_and_are_used_again) {
  enum { SLAB = 2 << 20 };
  uint64_t slab = 0, again = 0, impossible = 1, seen = 0;
#pragma omp target map(from : slab, impossible)
  {
    slab = (uint64_t)rpc_malloc(SLAB);
    ((char *)slab)[SLAB - 1] = 9 + omp_is_initial_device();
    impossible = (uint64_t)rpc_malloc(1ul << 50) | (uint64_t)rpc_malloc(-1ul);
  }
#pragma omp target map(from : again, seen)
  {
    seen = ((char *)slab)[SLAB - 1];
    rpc_free((void *)slab);
    rpc_free(NULL);
    rpc_free((void *)(again = (uint64_t)rpc_malloc(SLAB)));
  }
  CHECK(slab % SLAB == 0 && again == slab && impossible == 0 && seen == 9);
}

// EXIT: 7
// STDOUT: ^before$
CASE(exit_ends_the_process) {
#pragma omp target
  {
    rpc_write(RPC_PUTS, 0, "before");
    rpc_end(RPC_EXIT, 7 + omp_is_initial_device());
  }
  _exit(1);
}

// EXIT: abort
// STDERR: a kernel called abort
CASE(so_does_abort) {
#pragma omp target
  rpc_end(RPC_ABORT, 0);
  _exit(1);
}

// What a callback sees of LLVM 23's port.
struct host_port {
  struct {
    uint32_t count;
    void *doorbell;
    uint32_t *inbox, *outbox;
    __typeof__(client.headers) headers;
    rpc_packet *packets;
  } *process;
  uint64_t host_lanes;
  uint32_t lanes, index, out;
  bool has_received, has_turn;
};

static unsigned decline(void *port, unsigned lanes) { return port && lanes ? 0x1001 : 0x1000; }

static unsigned triple(void *raw, unsigned lanes) {
  struct host_port *port = raw;
  uint32_t opcode = port->process->headers[port->index].opcode;
  if (opcode != 'x' << 24) return opcode == ('x' << 24 | 1) ? 0x1000 : 0x1001;
  for (unsigned lane = 0; lane < lanes; lane++) port->process->packets[port->index * port->lanes + lane].words[0] *= 3;
  __atomic_store_n(&port->process->outbox[port->index], port->out ^= 1, __ATOMIC_RELEASE);
  port->has_turn = false;
  return 0;
}

static void add_callback(unsigned callback(void *, unsigned)) { ROUTINE(__tgt_register_rpc_callback)(callback); }

// STDOUT: ^a line$
CASE(callbacks_serve_the_programs_own_opcodes) {
  add_callback(decline);
  print_allocate_and_call();
  add_callback(triple);
  long result = 0;
#pragma omp target map(from : result)
  result = rpc_call('x' << 24, 14, 0, 0) + omp_is_initial_device();
  EXPECT(result, 42);
}

// EXIT: abort
// RUN: MISTAKE=0
// STDERR: __omp_offloading_\w+ && rpc.c:\d+ && RPC opcode 0x7a000005: neither this runtime nor a handler
// STDERR: {fatal}
// RUN: MISTAKE=1
// STDERR: RPC opcode 0x78000001: the program's handler gave the status 0x1000
// STDERR: {fatal}
// RUN: MISTAKE=2
// STDERR: puts: it moves 1152921504606846976 bytes at once, and the limit is 67108864
// STDERR: {fatal}
// RUN: MISTAKE=3
// STDERR: printf: the conversion "%n" is not supported
// STDERR: {fatal}
// RUN: MISTAKE=4
// STDERR: printf: the conversion "%1\$" is not supported
// STDERR: {fatal}
// RUN: MISTAKE=5
// STDERR: printf: it moves 2147483647 bytes at once
// STDERR: {fatal}
// RUN: MISTAKE=6
// STDERR: free: 0x1230 is not from a kernel's malloc
// STDERR: {fatal}
// RUN: MISTAKE=7
// STDERR: a host function: its address is null
// STDERR: {fatal}
// RUN: MISTAKE=8
// STDERR: fclose: the stream is null
// STDERR: {fatal}
// RUN: MISTAKE=9
// STDERR: fread: it moves 1099511627776 bytes at once
// STDERR: {fatal}
// RUN: MISTAKE=10
// STDERR: printf: the conversion "%5ls" is not supported
// STDERR: {fatal}
CASE(a_bad_call_fails_the_kernel) {
  int mistake = atoi(getenv("MISTAKE"));
  add_callback(triple);
#pragma omp target
  {
    long values[40] = {0};
    if (mistake == 0) rpc_printf('z' << 24 | 5, 0, "a call of several packets, which must not hang: %d %d %d %d", values);
    if (mistake == 1) rpc_call('x' << 24 | 1, 0, 0, 0);
    if (mistake == 2) rpc_call(RPC_PUTS, 1ul << 60, 0, 0);
    if (mistake == 3) rpc_printf(RPC_PRINTF, 0, "%s%n", values);
    if (mistake == 4) rpc_printf(RPC_PRINTF, 0, "%1$s", values);
    if (mistake == 5) rpc_printf(RPC_PRINTF, 0, "%99999999999d", values);
    if (mistake == 6) rpc_free((void *)0x1230);
    if (mistake == 7) rpc_host_call(0, values, sizeof values);
    if (mistake == 8) rpc_call(RPC_FCLOSE, 0, 0, 0);
    if (mistake == 9) rpc_call(RPC_FREAD, 1ul << 40, 1, 0);
    if (mistake == 10) rpc_printf(RPC_PRINTF, 0, "%5ls", values);
  }
}
