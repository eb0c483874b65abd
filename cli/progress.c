#include "cli/progress.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"

enum { BAR_WIDTH = 30 };
static const double first_delay = 0.2, redraw_delay = 0.1;

static struct {
    pthread_mutex_t lock;
    const char *label;
    uint64_t done, total;
    double started, next_draw;
    bool is_terminal, is_drawn;
} bar = {.lock = PTHREAD_MUTEX_INITIALIZER};

void progress_begin(const char *label, uint64_t total)
{
    bar.label = label;
    bar.done = 0;
    bar.total = total;
    bar.started = clock_seconds();
    bar.next_draw = bar.started + first_delay;
    bar.is_terminal = isatty(STDERR_FILENO);
}

void progress_add(uint64_t amount)
{
    if (!bar.is_terminal || !amount)
        return;
    pthread_mutex_lock(&bar.lock);
    bar.done += amount;
    const double now = clock_seconds(), fraction = (double)bar.done / (double)max_u64(bar.total, bar.done);
    if (now >= bar.next_draw) {
        fprintf(stderr, "\r%s [%-*.*s] %3.0f%%, %.0f s left\033[K", bar.label, BAR_WIDTH, (int)(fraction * BAR_WIDTH),
                "##############################", 100 * fraction, (now - bar.started) * (1 / fraction - 1));
        bar.next_draw = now + redraw_delay;
        bar.is_drawn = true;
    }
    pthread_mutex_unlock(&bar.lock);
}

void progress_end(void)
{
    if (bar.is_drawn)
        fputs("\r\033[K", stderr);
    bar.is_drawn = bar.is_terminal = false;
}

bool progress_scan(const Runtime *runtime, const List *items, const Scan *scan, const char *label, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    List ordered = {0};
    uint64_t elements = 0;
    list_each (const ScanItem, item, items) {
        elements += shape_elements(&item->tensor->shape);
        if (!list_push(&ordered, &scratch, item, err))
            return false;
    }
    scan_sort_as_stored(&ordered);
    progress_begin(label, elements);
    const bool is_scanned = scan_run(runtime, &ordered, scan, err);
    progress_end();
    return is_scanned;
}
