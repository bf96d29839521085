/* A device-side client of LLVM's RPC, for NVIDIA, AMD and the x86_64 twin. RPC_RELEASE picks its layout: 19, 22 or 23.
 *
 * On a GPU each warp has a port of its own, so a kernel may have at most 4 teams of 128 threads. The twin's threads are
 * warps of one lane, and take turns at port 0. */
#ifndef RPC_CLIENT_H
#define RPC_CLIENT_H

#include <omp.h>
#include <stdbool.h>
#include <stdint.h>

#define C_OPCODE(number) ((RPC_RELEASE == 19 ? 0 : 'c' << 24) | (number))
enum {
  RPC_EXIT = C_OPCODE(1),
  RPC_WRITE_STDERR = C_OPCODE(3),
  RPC_WRITE_STREAM = C_OPCODE(4),
  RPC_PUTS = C_OPCODE(5),
  RPC_FREAD = C_OPCODE(6),
  RPC_FGETS = C_OPCODE(7),
  RPC_FOPEN = C_OPCODE(8),
  RPC_FCLOSE = C_OPCODE(9),
  RPC_MALLOC = C_OPCODE(10),
  RPC_FREE = C_OPCODE(11),
  RPC_HOST_CALL = RPC_RELEASE == 19 ? 12 : 'o' << 24,
  RPC_ABORT = C_OPCODE(13),
  RPC_FEOF = C_OPCODE(14),
  RPC_FERROR = C_OPCODE(15),
  RPC_CLEARERR = C_OPCODE(16),
  RPC_FSEEK = C_OPCODE(17),
  RPC_FTELL = C_OPCODE(18),
  RPC_FFLUSH = C_OPCODE(19),
  RPC_UNGETC = C_OPCODE(20),
  RPC_PRINTF = C_OPCODE(21),
  RPC_FPRINTF = C_OPCODE(23),
  RPC_FPRINTF_PACKED = C_OPCODE(26),
  RPC_REMOVE = C_OPCODE(27),
  RPC_RENAME = C_OPCODE(28),
  RPC_SYSTEM = C_OPCODE(29),
};

typedef struct {
  uint64_t words[8];
} rpc_packet;

struct rpc_client {
  uint32_t port_count;
#if RPC_RELEASE >= 23
  uint64_t *doorbell;
#endif
  uint32_t *inbox, *outbox;
  struct {
    uint64_t lanes;
    uint32_t opcode;
  } *headers;
  rpc_packet *packets;
  uint32_t locks[RPC_RELEASE >= 23 ? 512 : 128];
};

#pragma omp begin declare target

#if RPC_RELEASE == 19
struct rpc_client client;
struct rpc_client *__llvm_libc_rpc_client = &client;
#else
struct rpc_client __llvm_rpc_client;
#define client __llvm_rpc_client
#endif

#if defined __AMDGCN__
enum { LANES = 64 };
static inline uint32_t lane(void) { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }
static inline uint64_t active_lanes(void) { return __builtin_amdgcn_read_exec(); }
static inline bool any_lane(uint64_t lanes, bool holds) { return lanes & __builtin_amdgcn_ballot_w64(holds); }
static inline void fence(void) { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
#elif defined __NVPTX__
enum { LANES = 32 };
static inline uint32_t lane(void) { return __nvvm_read_ptx_sreg_laneid(); }
static inline uint64_t active_lanes(void) { return __nvvm_activemask(); }
static inline bool any_lane(uint64_t lanes, bool holds) { return __nvvm_vote_any_sync(lanes, holds); }
static inline void fence(void) { __nvvm_membar_sys(); }
#else
enum { LANES = 1 };
static inline uint32_t lane(void) { return 0; }
static inline uint64_t active_lanes(void) { return 1; }
static inline bool any_lane(uint64_t lanes, bool holds) { return lanes && holds; }
static inline void fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
#endif

typedef struct {
  uint64_t lanes;
  uint32_t index, out;
  bool has_received;
} rpc_port;

/* Waits until the packets are the client's, and gives this lane's. */
static inline volatile uint64_t *rpc_turn(rpc_port *port) {
  while (any_lane(port->lanes, ((volatile uint32_t *)client.inbox)[port->index] != port->out)) {
  }
  fence();
  return client.packets[port->index * LANES + lane()].words;
}

static inline void rpc_hand_over(rpc_port *port) {
  fence();
  any_lane(port->lanes, true); // every lane has written
  ((volatile uint32_t *)client.outbox)[port->index] = port->out ^= 1;
  port->has_received = false;
}

static inline rpc_port rpc_open(uint32_t opcode) {
  while (LANES == 1 && __atomic_exchange_n(&client.locks[0], 1, __ATOMIC_RELAXED)) {
  }
  fence();
  uint32_t warp = LANES == 1 ? 0 : (omp_get_team_num() * 128 + omp_get_thread_num()) / LANES;
  rpc_port port = {active_lanes(), warp, ((volatile uint32_t *)client.outbox)[warp], false};
#if RPC_RELEASE >= 23
  if (*client.doorbell) __builtin_trap();
#endif
  rpc_turn(&port);
  client.headers[warp].lanes = port.lanes;
  client.headers[warp].opcode = opcode;
  return port;
}

static inline void rpc_close(void) {
  fence();
  if (LANES == 1) __atomic_store_n(&client.locks[0], 0, __ATOMIC_RELAXED);
}

static inline void rpc_send(rpc_port *port, rpc_packet packet) {
  volatile uint64_t *words = rpc_turn(port);
  for (int i = 0; i < 8; i++) words[i] = packet.words[i];
  rpc_hand_over(port);
}

static inline rpc_packet rpc_receive(rpc_port *port) {
  if (port->has_received) rpc_hand_over(port);
  volatile uint64_t *words = rpc_turn(port);
  rpc_packet packet;
  for (int i = 0; i < 8; i++) packet.words[i] = words[i];
  port->has_received = true;
  return packet;
}

/* The size comes first, and then the bytes. */
static inline void rpc_send_bytes(rpc_port *port, const void *bytes, uint64_t size) {
  for (uint64_t sent = 0, first = 8; first || any_lane(port->lanes, sent < size); first = 0) {
    rpc_packet packet = {{size}};
    for (int i = first; i < 64 && sent < size; i++) ((char *)&packet)[i] = ((const char *)bytes)[sent++];
    rpc_send(port, packet);
  }
}

static inline uint64_t rpc_receive_bytes(rpc_port *port, void *bytes) {
  uint64_t size = 0;
  for (uint64_t received = 0, first = 8; first || any_lane(port->lanes, received < size); first = 0) {
    rpc_packet packet = rpc_receive(port);
    if (first) size = packet.words[0];
    for (int i = first; i < 64 && received < size; i++) ((char *)bytes)[received++] = ((char *)&packet)[i];
  }
  return size;
}

static inline uint64_t text_size(const char *text) {
  uint64_t size = 0;
  while (text && ((const volatile char *)text)[size++]) {
  }
  return size;
}

static inline void rpc_send_text(rpc_port *port, const char *text) { rpc_send_bytes(port, text, text_size(text)); }

/* Ends a call with the server's last word. */
static inline int64_t rpc_result(rpc_port *port) {
  int64_t result = rpc_receive(port).words[0];
  rpc_close();
  return result;
}

/* A call of one packet and one word back. */
static inline int64_t rpc_call(uint32_t opcode, uint64_t first, uint64_t second, uint64_t third) {
  rpc_port port = rpc_open(opcode);
  rpc_send(&port, (rpc_packet){{first, second, third}});
  return rpc_result(&port);
}

/* As LLVM's does it. */
static inline int64_t rpc_ftell(uint64_t stream) {
  rpc_port port = rpc_open(RPC_FSEEK);
  rpc_turn(&port)[0] = stream;
  rpc_hand_over(&port);
  return rpc_result(&port);
}

/* `stream` is 0 unless the opcode takes one. */
static inline int64_t rpc_write(uint32_t opcode, uint64_t stream, const char *text) {
  rpc_port port = rpc_open(opcode);
  if (stream) rpc_send(&port, (rpc_packet){{stream}});
  rpc_send_bytes(&port, text, text_size(text) - 1);
  return rpc_result(&port);
}

/* `arguments` is a structure of the values. */
static inline int rpc_printf(uint32_t opcode, uint64_t stream, const char *format, const void *arguments) {
  rpc_port port = rpc_open(opcode);
  if (stream) rpc_send(&port, (rpc_packet){{stream}});
  rpc_send_text(&port, format);
  rpc_send_bytes(&port, arguments, rpc_receive(&port).words[0]);
  rpc_packet reply;
  while (reply = rpc_receive(&port), any_lane(port.lanes, reply.words[1])) {
    rpc_send_text(&port, (const char *)reply.words[1]);
  }
  rpc_close();
  return reply.words[0];
}

static inline void *rpc_malloc(uint64_t size) { return (void *)rpc_call(RPC_MALLOC, size, 0, 0); }

static inline void rpc_free(void *block) {
  rpc_port port = rpc_open(RPC_FREE);
  rpc_send(&port, (rpc_packet){{(uint64_t)block}});
  rpc_close();
}

static inline int64_t rpc_host_call(uint64_t function, const void *argument, uint64_t size) {
  rpc_port port = rpc_open(RPC_HOST_CALL);
  rpc_send_bytes(&port, argument, size);
  rpc_send(&port, (rpc_packet){{function}});
  return rpc_result(&port);
}

/* For RPC_EXIT and RPC_ABORT. The kernel then ends without waiting, as LLVM's does. */
static inline void rpc_end(uint32_t opcode, int status) {
  rpc_port port = rpc_open(opcode);
  rpc_send(&port, (rpc_packet){{0}});
  rpc_receive(&port);
  rpc_send(&port, (rpc_packet){{status}});
  rpc_close();
}

#pragma omp end declare target

#endif
