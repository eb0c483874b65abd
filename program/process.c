#include "program/process.h"

#include <sys/resource.h>

#include "program/json_allocator.h"

void process_prepare(void)
{
    json_allocator_install();
    /* Every shard stays open, so a model may need many descriptors. */
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}
