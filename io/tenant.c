#include "io/tenant.h"

static void forget_blobs(void *context)
{
    const Tenant *tenant = context;
    cache_forget(tenant->runtime->cache, tenant->id);
}

Tenant *tenant_create(Runtime *runtime, const TenantOptions *options, Arena *arena, Error *err)
{
    Tenant *tenant = arena_copy(arena, &(Tenant){runtime, cache_new_id(), *options}, sizeof *tenant, err);
    return tenant && (tenant->forwards = forwards_create(arena, err)) ? arena_adopt(arena, tenant, forget_blobs, err)
                                                                      : NULL;
}
