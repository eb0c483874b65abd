/* One opened source as a user of a runtime: the options, limits and counters that its variants and its base share. */
#pragma once

#include <stdatomic.h>

#include "base/list.h"
#include "cache/runtime.h"
#include "io/fuse_streams.h"
#include "io/scheduler/scheduler.h"
#include "kernels/simd.h"

typedef struct {
    List layouts;          /* the text of each layout= */
    const char *cache_dir; /* the Hugging Face cache, or NULL for the one that the environment names */
    SimdLevel simd;
    uint64_t shard_bytes; /* of a checkpoint */
    float f8q8_divisor;
    bool verify;
    bool follow_links; /* trust symlinks that leave the model */
    bool is_shared;    /* other users will see the model */
} OpenOptions;

typedef struct {
    Runtime *runtime;
    uint64_t id; /* the owner of its blobs */
    OpenOptions options;
    Scheduler *scheduler;
    FuseStreams *fuse_streams;
    /* These hash the files opened so far, in order. The first covers their names, sizes, times and stamps, and the
     * second their inodes. */
    _Atomic uint64_t files_hash, inodes_hash;
    _Atomic uint64_t source_bytes_read, decoded_bytes;
    _Atomic uint64_t source_working_bytes;    /* the most that reading any source pins in the cache */
    _Atomic uint64_t cpu_nanoseconds_per_mib; /* that recent decodes took */
    atomic_int slow_reads; /* of local files: goes up with each slow one, and down with each quick one */
    /* These count towards limits that hold for all files together. */
    _Atomic uint64_t json_values, free_inflated_bytes;
    atomic_uint components; /* opened so far */
} OpenState;

/* The state lives as long as the arena, which the runtime and the options' texts must outlive. Its blobs go with it. */
OpenState *open_state_create(Runtime *runtime, const OpenOptions *options, Arena *arena, Error *err);
