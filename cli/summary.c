#include "cli/summary.h"

#include <string.h>

static void add_to_share(Share *share, const CountedTensor *tensor)
{
    share->tensors++;
    share->parameters += tensor->parameters;
    share->stored_bytes += tensor->stored_bytes;
}

static Share *share_of(Summary *summary, const char *encoding, Error *err)
{
    Share *share = names_get(&summary->shares_by_encoding, encoding);
    if (share)
        return share;
    share = arena_copy(summary->arena, &(Share){.encoding = encoding}, sizeof *share, err);
    if (!list_push(&summary->shares, summary->arena, share, err))
        return NULL;
    if (!names_put(&summary->shares_by_encoding, summary->arena, encoding, share, err))
        return NULL;
    return share;
}

bool summary_count(Summary *summary, const CountedTensor *tensor, Error *err)
{
    Share *share = share_of(summary, tensor->encoding, err);
    if (!share)
        return false;
    add_to_share(share, tensor);
    add_to_share(&summary->total, tensor);
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        const unsigned element_bytes = tensor->integer_bytes ? tensor->integer_bytes : element_traits[type].bytes;
        summary->dense_bytes[type] += tensor->parameters * element_bytes;
    }
    return true;
}

static int compare_shares(const void *first, const void *second)
{
    const Share *a = first;
    const Share *b = second;
    if (a->parameters == b->parameters)
        return strcmp(a->encoding, b->encoding);
    return a->parameters > b->parameters ? -1 : 1;
}

static json_t *share_to_json(const Share *share)
{
    const double bits = share->parameters ? 8.0 * (double)share->stored_bytes / (double)share->parameters : 0;
    // clang-format off
    return json_pack("{sI sI sI sf}",
        "tensors", (json_int_t)share->tensors,
        "parameters", (json_int_t)share->parameters,
        "stored_bytes", (json_int_t)share->stored_bytes,
        "bits_per_weight", bits);
    // clang-format on
}

bool summary_put(Summary *summary, json_t *object, Error *err)
{
    if (json_object_update_new(object, share_to_json(&summary->total)) != 0)
        return fail_memory(err);

    json_t *dense = json_object();
    if (!json_put(object, "dense_bytes", dense, err))
        return false;
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        if (!json_put(dense, float_views[type].folder, json_integer((json_int_t)summary->dense_bytes[type]), err))
            return false;
    }

    json_t *encodings = json_object();
    if (!json_put(object, "encodings", encodings, err))
        return false;
    list_sort(&summary->shares, compare_shares);
    list_each (const Share, share, &summary->shares) {
        if (!json_put(encodings, share->encoding, share_to_json(share), err))
            return false;
    }
    return true;
}
