/* What Clang 22's code needs beyond LLVM 19's device runtime. */
void __kmpc_parallel_51(void *location, int thread, int condition, int threads, int binding, void *function,
                        void *wrapper, void *arguments, long count);

void __kmpc_parallel_60(void *location, int thread, int condition, int threads, int binding, void *function,
                        void *wrapper, void *arguments, long count, int strict) {
  (void)strict;
  __kmpc_parallel_51(location, thread, condition, threads, binding, function, wrapper, arguments, count);
}
