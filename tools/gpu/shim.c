/* What the code of Clang and Flang 22 needs beyond LLVM 19's device runtime. */
void __kmpc_parallel_51(void *location, int thread, int condition, int threads, int binding, void *function,
                        void *wrapper, void *arguments, long count);

void __kmpc_parallel_60(void *location, int thread, int condition, int threads, int binding, void *function,
                        void *wrapper, void *arguments, long count, int strict) {
  (void)strict;
  __kmpc_parallel_51(location, thread, condition, threads, binding, function, wrapper, arguments, count);
}

/* Flang's loops. LLVM 19's take the last iteration in place of the count; borrowed.py has renamed them. The final
 * argument is only a promise that each thread has one iteration. */
#define LOOPS(suffix, T)                                                                                               \
  void llvm19_for_static_loop_##suffix(void *, void *, void *, T, T, T);                                               \
  void llvm19_distribute_static_loop_##suffix(void *, void *, void *, T, T);                                           \
  void llvm19_distribute_for_static_loop_##suffix(void *, void *, void *, T, T, T, T);                                 \
  void __kmpc_for_static_loop_##suffix(void *location, void *body, void *data, T count, T threads, T chunk, char) {    \
    llvm19_for_static_loop_##suffix(location, body, data, count - 1, threads, chunk);                                  \
  }                                                                                                                    \
  void __kmpc_distribute_static_loop_##suffix(void *location, void *body, void *data, T count, T chunk, char) {        \
    llvm19_distribute_static_loop_##suffix(location, body, data, count - 1, chunk);                                    \
  }                                                                                                                    \
  void __kmpc_distribute_for_static_loop_##suffix(void *location, void *body, void *data, T count, T threads,          \
                                                  T team_chunk, T chunk, char) {                                       \
    llvm19_distribute_for_static_loop_##suffix(location, body, data, count - 1, threads, team_chunk, chunk);           \
  }

LOOPS(4, int)
LOOPS(4u, unsigned)
LOOPS(8, long)
LOOPS(8u, unsigned long)
