/* Directives as a library's header has them. */
static inline void keep_inner(double *values, int count) {
#pragma omp target enter data map(to : values[0 : count]) // keep
}

static inline void keep(double *values, int count) { keep_inner(values, count); }
