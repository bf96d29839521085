/* glibc has no function that takes the loader's lock, but dlsym holds it while it runs an indirect function's resolver.
 * startup.rs looks this one up. Rust cannot define it on every supported processor. */

void omptarget_run_pending_start(void);

static void nothing(void) {}

__attribute__((used)) static void (*resolve(void))(void) {
  omptarget_run_pending_start();
  return nothing;
}

void __tgt_under_loader_lock(void) __attribute__((ifunc("resolve")));
