#include "hub/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hub/disk.h"

enum { OPEN_FOLDERS = 16 };

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    remove(path);
    return 0;
}

/* Runs with every signal blocked, and outside the terminal's process group. */
static _Noreturn void remove_when_orphaned(const char *path, const int lifeline[2])
{
    setsid();
    close(lifeline[1]);
    for (char byte; read(lifeline[0], &byte, 1) < 0 && errno == EINTR;)
        continue;
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    _exit(0);
}

/* Leaves errno set on failure. */
static bool start_remover(scratch_folder *folder)
{
    int lifeline[2];
    if (pipe(lifeline) != 0)
        return false;
    fcntl(lifeline[1], F_SETFD, FD_CLOEXEC);
    const pid_t child = fork();
    if (child == 0)
        remove_when_orphaned(folder->path.text, lifeline);
    close(lifeline[0]);
    if (child < 0) {
        close(lifeline[1]);
        return false;
    }
    folder->remover = child;
    folder->lifeline = lifeline[1];
    return true;
}

weir_status scratch_open(scratch_folder *out, const char *parent, weir_error *why)
{
    STATUS_TRY(disk_make_folder(parent, why));
    out->path = file_join(parent, ".weir-headers-XXXXXX");
    /* No signal may end the process between the making of the folder and of its remover. */
    sigset_t all, earlier;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &earlier);
    weir_status status = WEIR_OK;
    if (!mkdtemp(out->path.text)) {
        status = disk_write_failure(parent, why);
    } else if (!start_remover(out)) {
        status = disk_write_failure(out->path.text, why);
        rmdir(out->path.text);
    }
    sigprocmask(SIG_SETMASK, &earlier, NULL);
    return status;
}

void scratch_close(scratch_folder *folder)
{
    if (!folder->remover)
        return;
    close(folder->lifeline);
    while (waitpid(folder->remover, NULL, 0) < 0 && errno == EINTR)
        continue;
    folder->remover = 0;
}
