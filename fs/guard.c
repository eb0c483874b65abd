#include "fs/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MILLISECONDS = 10 };
enum { READ_END, WRITE_END };

static pid_t guard;

/* `lifeline` is a pipe that closes when the daemon's last thread is gone. */
static void refuse_until_gone(int connection, int lifeline, const TakenRequests *taken)
{
    static union RequestBuffer request;
    fcntl(connection, F_SETFL, O_NONBLOCK);
    struct pollfd waits[] = {{.fd = lifeline, .events = POLLIN}, {.fd = connection, .events = POLLIN}};
    for (;;) {
        for (int i = 0; i < MOST_REPLIERS; i++)
            request_refuse(connection, &taken->buffers[i].header, ENOTCONN);
        for (size_t i = 0; i < taken->backlog.used; i++)
            request_refuse(connection, &taken->backlog.requests[i].header, ENOTCONN);
        if (read(connection, &request, sizeof request) > 0)
            request_refuse(connection, &request.header, ENOTCONN);
        if (poll(waits, 2, POLL_MILLISECONDS) < 0)
            return;
        const bool is_daemon_gone = waits[0].revents != 0;
        const bool has_connection_ended = waits[1].revents & POLLERR;
        if (is_daemon_gone || has_connection_ended)
            return;
    }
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

static bool fail_to_start(Error *err)
{
    return fail_errno_in(err, errno, "cannot start the guard process that -o push needs");
}

bool guard_start(const Repliers *repliers, Error *err)
{
    const pid_t daemon = getpid();
    int lifeline[2];
    if (pipe2(lifeline, O_CLOEXEC))
        return fail_to_start(err);
    guard = fork();
    if (guard < 0)
        return fail_to_start(err);
    if (guard > 0) {
        close(lifeline[READ_END]);
        return true;
    }
    close(lifeline[WRITE_END]);
    keep_watch(daemon, repliers->taken->backlog.connection, lifeline[READ_END], repliers->taken);
    _exit(0);
}

void guard_stop(void)
{
    if (guard > 0 && !kill(guard, SIGKILL))
        waitpid(guard, NULL, 0);
}
