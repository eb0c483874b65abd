#include "io/tenant.h"

static void forget_blobs(void *context)
{
    const Tenant *tenant = context;
    cache_forget(tenant->runtime->cache, tenant->id);
}

Tenant *tenant_create(Runtime *runtime, const TenantOptions *options, Arena *arena, Error *err)
{
    const Tenant described = {.runtime = runtime, .id = cache_new_id(), .options = *options};
    Tenant *tenant = arena_copy(arena, &described, sizeof described, err);
    /* The arena stops the scheduler first, and then forgets the blobs. */
    if (!tenant || !arena_adopt(arena, tenant, forget_blobs, err))
        return NULL;
    tenant->scheduler = scheduler_create(runtime->cache, tenant->id, arena, err);
    tenant->fuse_streams = tenant->scheduler ? fuse_streams_create(arena, err) : NULL;
    return tenant->fuse_streams ? tenant : NULL;
}
