#include "fs/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/scope.h"
#include "fs/arguments.h"
#include "program/log.h"

/* The child writes a byte to this pipe once the mount is usable. */
static int ready_pipe[2];
enum { READ_END, WRITE_END };

void daemon_reserve_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    scope_close(&fd);
}

static int wait_until_ready(pid_t child)
{
    char ready;
    int status;
    if (read(ready_pipe[READ_END], &ready, 1) == 1)
        return 0;
    if (waitpid(child, &status, 0) == child && WIFSIGNALED(status))
        log_line(LOG_ERR, "stopped while opening the model: %s", strsignal(WTERMSIG(status)));
    return EXIT_MOUNT_FAILED;
}

bool daemon_fork(Error *err)
{
    if (pipe2(ready_pipe, O_CLOEXEC))
        return fail_errno_in(err, errno, "cannot start the daemon");
    const pid_t child = fork();
    if (child < 0)
        return fail_errno_in(err, errno, "cannot start the daemon");
    if (child > 0) {
        close(ready_pipe[WRITE_END]);
        _exit(wait_until_ready(child));
    }
    close(ready_pipe[READ_END]);
    /* A command that is killed, say by a timeout, must not leave a mount that appears later. */
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    return true;
}

void daemon_detach(void)
{
    prctl(PR_SET_PDEATHSIG, 0);
    setsid();
    (void)!chdir("/");
    fflush(stdout);
    log_to_syslog();
    AUTO_CLOSE const int nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    (void)!write(ready_pipe[WRITE_END], "", 1);
    close(ready_pipe[WRITE_END]);
}
