// Preloaded into a rank: does FAULT ("die", "freeze" or "hang") on its second shard.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void strike(const char* fault) {
  if (strcmp(fault, "die") == 0) kill(getpid(), SIGKILL);
  if (strcmp(fault, "freeze") == 0) kill(getpid(), SIGSTOP);
  for (;;) pause();  // Only this thread, as in a call to a dead file server.
}

int open(const char* path, int flags, ...) {
  static int shards = 0;
  const int descriptor = (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0666);
  if ((flags & O_CREAT) && strstr(path, "/new/") && ++shards == 2) strike(getenv("FAULT"));
  return descriptor;
}
