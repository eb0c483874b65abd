/* A progress bar on standard error. It appears only on a terminal, and only once the work proves long. */
#pragma once

#include "base/progress.h"

typedef struct {
    const char *stage;
    double started, next_draw;
    bool is_terminal, is_drawn;
} ProgressBar;

/* This is a qfs_progress, whose `user` is a ProgressBar that starts as zeros. An interrupt cancels the work. */
bool progress_bar_report(void *user, const char *stage, uint64_t done, uint64_t total);
/* Gives a Progress that has begun, and that reports to the bar. */
Progress progress_bar_begin(ProgressBar *bar, const char *stage, uint64_t total);
void progress_bar_erase(ProgressBar *bar);
