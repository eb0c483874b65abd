#include "cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/arith.h"

enum { GRACE_SECONDS = 3 };

static atomic_int noted;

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
        /* nohup's choice stands. */
        if (signal(fatal_signals[i], note) == SIG_IGN && fatal_signals[i] == SIGHUP)
            signal(SIGHUP, SIG_IGN);
    }
    /* A file that passes the size limit then fails like any other. */
    signal(SIGXFSZ, SIG_IGN);
}
