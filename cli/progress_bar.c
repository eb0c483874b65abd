#include "cli/progress_bar.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "cli/interrupt.h"

enum { BAR_WIDTH = 30 };
static const double first_delay = 0.2;
static const double redraw_delay = 0.1;

static void begin_stage(ProgressBar *bar, const char *stage)
{
    bar->stage = stage;
    bar->started = clock_seconds();
    bar->next_draw = bar->started + first_delay;
    bar->is_terminal = isatty(STDERR_FILENO);
}

static void draw(ProgressBar *bar, double fraction)
{
    const double now = clock_seconds();
    if (now < bar->next_draw)
        return;
    const double seconds_left = (now - bar->started) * (1 / fraction - 1);
    fprintf(stderr, "\r%s [%-*.*s] %3.0f%%, %.0f s left\033[K", bar->stage, BAR_WIDTH, (int)(fraction * BAR_WIDTH),
            "##############################", 100 * fraction, seconds_left);
    bar->next_draw = now + redraw_delay;
    bar->is_drawn = true;
}

bool progress_bar_report(void *user, const char *stage, uint64_t done, uint64_t total)
{
    ProgressBar *bar = user;
    if (!bar->stage || strcmp(bar->stage, stage))
        begin_stage(bar, stage);
    if (bar->is_terminal && done)
        draw(bar, (double)done / (double)max_u64(total, done));
    return !interrupt_has_come();
}

Progress progress_bar_begin(ProgressBar *bar, const char *stage, uint64_t total)
{
    begin_stage(bar, stage);
    return (Progress){.report = progress_bar_report, .user = bar, .stage = stage, .total = total};
}

void progress_bar_erase(ProgressBar *bar)
{
    if (bar->is_drawn)
        fputs("\r\033[K", stderr);
    bar->is_drawn = false;
}
