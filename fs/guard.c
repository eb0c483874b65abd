#include "fs/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MILLISECONDS = 10 };

static pid_t guard;

/* `lifeline` is a pipe that closes when the daemon's last thread is gone. */
static void refuse_until_gone(int connection, int lifeline, const TakenRequests *taken)
{
    static union RequestBuffer request;
    fcntl(connection, F_SETFL, O_NONBLOCK);
    struct pollfd waits[] = {{lifeline, POLLIN}, {connection, POLLIN}};
    do {
        for (int i = 0; i < MOST_REPLIERS; i++)
            request_refuse(connection, &taken->buffers[i].header, ENOTCONN);
        for (size_t i = 0; i < taken->backlog.used; i++)
            request_refuse(connection, &taken->backlog.requests[i].header, ENOTCONN);
        if (read(connection, &request, sizeof request) > 0)
            request_refuse(connection, &request.header, ENOTCONN);
    } while (poll(waits, 2, POLL_MILLISECONDS) >= 0 && !waits[0].revents && !(waits[1].revents & POLLERR));
}

static void keep_watch(pid_t daemon, int connection, int lifeline, const TakenRequests *taken)
{
    /* Its own name and session keep it clear of a killall or of a signal to the daemon's group. */
    prctl(PR_SET_NAME, "qfs-guard");
    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);

    /* The signal comes when the daemon's main thread ends, even while another is stuck. */
    sigset_t death;
    sigemptyset(&death);
    sigaddset(&death, SIGUSR2);
    sigprocmask(SIG_BLOCK, &death, NULL);
    prctl(PR_SET_PDEATHSIG, SIGUSR2);
    siginfo_t sender = {0};
    while (getppid() == daemon && sender.si_pid != daemon)
        sigwaitinfo(&death, &sender);
    refuse_until_gone(connection, lifeline, taken);
}

bool guard_start(const Repliers *repliers, Error *err)
{
    const pid_t daemon = getpid();
    int lifeline[2];
    if (pipe2(lifeline, O_CLOEXEC) || (guard = fork()) < 0)
        return fail_errno_in(err, errno, "cannot start the guard process that -o push needs");
    close(lifeline[guard ? 0 : 1]);
    if (guard)
        return true;
    keep_watch(daemon, repliers->taken->backlog.connection, lifeline[0], repliers->taken);
    _exit(0);
}

void guard_stop(void)
{
    if (guard > 0 && !kill(guard, SIGKILL))
        waitpid(guard, NULL, 0);
}
