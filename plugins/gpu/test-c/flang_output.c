// `print *` in a kernel: the calls that Flang 23's GPU runtime makes, served by the callback of its real host runtime.
// NEEDS: fortran
// RELEASES: 23
// FLAGS: -O1 -L{llvm}/clang/23/lib/x86_64-pc-linux-gnu -Xlinker --as-needed -lflang_rt.runtime -lm
#define RPC_RELEASE 23
#include "cases.h"
#include "rpc_client.h"

void _FortranAProgramStart(int count, const char **arguments, const char **environment, const void *defaults);

enum { BEGIN_LIST_OUTPUT = 'f' << 24, END = BEGIN_LIST_OUTPUT + 3, INTEGER_32 = END + 3, ASCII = END + 10 };

#pragma omp begin declare target
// Gives the address of the host's copy.
static uint64_t send_copy(rpc_port *port, const char *text, uint64_t size) {
  rpc_send_bytes(port, text, size);
  return rpc_receive(port).words[0];
}

// The arguments have no padding between them. Each copy comes back before the result.
static uint64_t begin(int unit, const char *file, uint64_t line) {
  rpc_port port = rpc_open(BEGIN_LIST_OUTPUT);
  uint64_t copy = send_copy(&port, file, text_size(file));
  rpc_send(&port, (rpc_packet){{unit | copy << 32, copy >> 32 | line << 32}});
  char back[400];
  rpc_receive_bytes(&port, back);
  return rpc_result(&port);
}

static bool put_text(uint64_t cookie, const char *text, uint64_t length) {
  rpc_port port = rpc_open(ASCII);
  uint64_t copy = send_copy(&port, text, length);
  rpc_send(&port, (rpc_packet){{cookie, copy, length}});
  char back[400];
  rpc_receive_bytes(&port, back);
  return (uint8_t)rpc_result(&port);
}
#pragma omp end declare target

// STDOUT: ^ the answer is 42$
CASE(list_directed_output) {
  _FortranAProgramStart(0, NULL, NULL, NULL);
  int status = -1;
#pragma omp target map(from : status)
  {
    uint64_t cookie = begin(6, "kernel.f90", __LINE__);
    put_text(cookie, "the answer is", 13);
    rpc_call(INTEGER_32, cookie, 42 + omp_is_initial_device(), 0);
    status = rpc_call(END, cookie, 0, 0);
  }
  EXPECT(status, 0);
}
