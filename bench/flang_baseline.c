// Flang's CPU kernels call these, and LLVM's runtime lacks them. Linked into the device image from a static archive,
// they let one binary run on both runtimes. They are enough for kernels without teams or parallel regions.
enum { RUN_THE_BODY = -1 };

int __kmpc_target_init(void *environment, void *launch_environment) { return RUN_THE_BODY; }

void __kmpc_target_deinit(void) {}
