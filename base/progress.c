#include "base/progress.h"

void progress_begin(Progress *progress, const char *stage, uint64_t total)
{
    progress->stage = stage;
    progress->done = 0;
    progress->total = total;
}

bool progress_add(Progress *progress, uint64_t amount, Error *err)
{
    if (!progress || !progress->report)
        return true;
    progress->done += amount;
    if (progress->report(progress->user, progress->stage, progress->done, progress->total))
        return true;
    return fail_file(err, ERROR_CANCELLED, "%s was cancelled", progress->stage);
}
