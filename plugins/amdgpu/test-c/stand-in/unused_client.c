// Release 21 leaves an RPC client in an image whose code does not use it.
// RELEASES: 21
#include "../rocr.h"
#include "cases.h"
#include <unistd.h>

CASE(no_thread_polls_for_it) {
  offload();
  char command[80];
  snprintf(command, sizeof command, "cat /proc/%d/task/*/comm | grep -c omptarget-rpc | grep -qx 0", getpid());
  EXPECT(system(command), 0);
}
