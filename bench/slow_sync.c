/* For LD_PRELOAD: each disk sync takes SYNC_MS longer, as on a cheap VM. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    usleep(1000 * atoi(getenv("SYNC_MS")));
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
