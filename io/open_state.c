#include "io/open_state.h"

static void forget_blobs(void *context)
{
    const OpenState *open_state = context;
    cache_forget(open_state->runtime->cache, open_state->id);
}

OpenState *open_state_create(Runtime *runtime, const OpenOptions *options, Arena *arena, Error *err)
{
    const OpenState described = {.runtime = runtime, .id = cache_new_id(), .options = *options};
    OpenState *open_state = arena_copy(arena, &described, sizeof described, err);
    /* The arena stops the scheduler first, and then forgets the blobs. */
    if (!open_state || !arena_adopt(arena, open_state, forget_blobs, err))
        return NULL;
    open_state->scheduler = scheduler_create(runtime->cache, open_state->id, arena, err);
    if (!open_state->scheduler)
        return NULL;
    open_state->fuse_streams = fuse_streams_create(arena, err);
    return open_state->fuse_streams ? open_state : NULL;
}
