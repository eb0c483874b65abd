#include "cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/arith.h"

enum { GRACE_SECONDS = 3 };

static atomic_int noted; /* the number of the first signal that came, or 0 */

bool interrupt_has_come(void)
{
    return noted;
}

void interrupt_deliver(void)
{
    if (!noted)
        return;
    signal(noted, SIG_DFL);
    raise(noted);
}

/* A second signal, or the alarm at the end of the grace period, delivers the first. */
static void note(int number)
{
    interrupt_deliver();
    noted = number;
    signal(SIGALRM, note);
    alarm(GRACE_SECONDS);
}

void interrupt_defer(void)
{
    static const int fatal_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        const bool was_ignored = signal(fatal_signals[i], note) == SIG_IGN;
        /* Under nohup, SIGHUP must stay ignored. */
        if (was_ignored && fatal_signals[i] == SIGHUP)
            signal(SIGHUP, SIG_IGN);
    }
    /* A file that passes the size limit then fails like any other. */
    signal(SIGXFSZ, SIG_IGN);
}
