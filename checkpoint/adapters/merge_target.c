#include "checkpoint/adapters/merge_target.h"

#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/adapters/image_target.h"
#include "checkpoint/adapters/tie.h"
#include "tensor/derived.h"

/* A task's class has a few modules at its top. A model with more than this is a bare one itself. */
enum { MAX_TOP_MODULES = 64 };

typedef struct {
    const char *from, *to;
} Respelling;

/* These are tried in order. */
static const Respelling prefixes[] = {
    {"", ""},
    {"model.language_model.", "language_model.model."},
    {"model.language_model.", "model."},
    {"language_model.model.", "model.language_model."},
    {"model.", "model.language_model."},
    {"model.", "language_model.model."},
    {"model.", "backbone."},
    {"lm_head.", "language_model.lm_head."},
    {"visual.", "model.visual."},
    {"model.vision_tower.", "vision_tower.vision_model."},
};

static const Respelling infixes[] = {{"", ""}, {".mlp.", ".block_sparse_moe."}};

/* Looks for `prefix` followed by `rest`, with each infix renamed in turn. Like the other searches here, it does nothing
 * if `*name` is already set. */
static bool try_infixes(Merge *merge, const char *prefix, const char *rest, const char **name)
{
    for (size_t i = 0; i < COUNT_OF(infixes) && !*name; i++) {
        const char *found = strstr(rest, infixes[i].from);
        if (!found)
            continue;
        const char *candidate = arena_printf(merge->scratch, merge->err, "%s%.*s%s%s", prefix, (int)(found - rest),
                                             rest, infixes[i].to, found + strlen(infixes[i].from));
        if (!candidate)
            return false;
        if (merge_find(merge, candidate))
            *name = candidate;
    }
    return true;
}

static bool try_prefixes(Merge *merge, const char *spelled, const char **name)
{
    for (size_t i = 0; i < COUNT_OF(prefixes) && !*name; i++) {
        if (!text_starts_with(spelled, prefixes[i].from))
            continue;
        if (!try_infixes(merge, prefixes[i].to, spelled + strlen(prefixes[i].from), name))
            return false;
    }
    return true;
}

static bool add_candidate(Merge *merge, const char *name)
{
    List *candidates = &merge->bare.candidates;
    list_each (const char, candidate, candidates) {
        if (text_starts_with(name, candidate))
            return true;
    }
    const char *dot = strchr(name, '.');
    if (!dot)
        return true;
    const char *first = arena_printf(merge->scratch, merge->err, "%.*s", (int)(dot + 1 - name), name);
    return list_push(candidates, merge->scratch, first, merge->err);
}

static bool list_candidates(Merge *merge)
{
    /* transformers loads a vision-language model below "model.", whatever its files have. */
    if (!add_candidate(merge, "model."))
        return false;
    for (size_t i = 0; i < merge_count_names(merge) && merge->bare.candidates.count <= MAX_TOP_MODULES; i++) {
        if (!add_candidate(merge, merge_name_at(merge, i)))
            return false;
    }
    return true;
}

static bool try_below(Merge *merge, const char *first, const char *spelled, const char **name)
{
    const char *whole = merge_name(merge, first, spelled);
    return whole && try_prefixes(merge, whole, name);
}

/* An adapter of the bare model lacks the first component. Only one may fit, and that one then holds for all paths. */
static bool try_as_bare(Merge *merge, const char *spelled, const char **name)
{
    BarePrefix *bare = &merge->bare;
    if (bare->chosen)
        return try_below(merge, bare->chosen, spelled, name);
    if (!bare->candidates.count && !list_candidates(merge))
        return false;
    if (bare->candidates.count > MAX_TOP_MODULES)
        return true;
    list_each (const char, first, &bare->candidates) {
        const char *found = NULL;
        if (!try_below(merge, first, spelled, &found))
            return false;
        if (found && *name && strcmp(found, *name))
            return fail_as(merge->err, ERROR_MISUSE, "it changes %s, which could be the model's %s or its %s", spelled,
                           *name, found);
        if (found && !*name) {
            *name = found;
            bare->chosen = first;
        }
    }
    return true;
}

/* Sets `*name` to the model's for what the adapter spells so, or to NULL. */
static bool resolve_name(Merge *merge, const char *spelled, const char **name)
{
    *name = NULL;
    if (merge->adapter->has_foreign_names)
        return try_infixes(merge, "", spelled, name);
    if (!try_prefixes(merge, spelled, name))
        return false;
    /* The files may be the bare model's, as GPT-2's are. */
    const char *dot = strchr(spelled, '.');
    if (dot && !try_infixes(merge, "", dot + 1, name))
        return false;
    return *name || try_as_bare(merge, spelled, name);
}

/* This is the last resort: an image model may have another set of names than the adapter was trained on. */
static Change *target_in_image_model(Merge *merge, const char *spelled)
{
    const bool is_bias = text_ends_with(spelled, ".bias");
    const char *ending = is_bias ? ".bias" : ".weight";
    const char *stem =
        text_without_suffix(merge->scratch, spelled, text_ends_with(spelled, ending) ? ending : "", merge->err);
    const ImageModule *module = NULL;
    if (!stem || !image_find_module(merge, stem, &module))
        return NULL;
    if (!module)
        return as_null(fail_as(merge->err, ERROR_MISUSE, "it changes %s, which the model does not have", spelled));
    return image_change_of(merge, module, spelled, is_bias);
}

Change *merge_target(Merge *merge, const char *spelled)
{
    const char *name;
    if (!spelled || !resolve_name(merge, spelled, &name))
        return NULL;
    if (!tie_check_change(merge, name ? name : spelled))
        return NULL;
    if (!name)
        return target_in_image_model(merge, spelled);
    return merge_change_of(merge, name, spelled, merge_find(merge, name));
}

/* Lists the numbered experts' projections under these names, which leaves `parts` empty if the model has none. */
static bool list_experts(Merge *merge, const char *module, const char *const *projections, unsigned count, List *parts)
{
    for (size_t i = 0;; i++) {
        const char *spelled =
            arena_printf(merge->scratch, merge->err, "%s.%zu.%s.weight", module, i / count, projections[i % count]);
        const char *name;
        if (!spelled || !resolve_name(merge, spelled, &name))
            return false;
        const bool starts_expert = i % count == 0;
        if (!name && starts_expert)
            return true;
        if (!name)
            return fail(merge->err, "the model lacks %s", spelled);
        if (!list_push(parts, merge->scratch, merge_find(merge, name), merge->err))
            return false;
    }
}

Change *merge_target_experts(Merge *merge, const char *module, const char *fused, unsigned first, unsigned count)
{
    const char *name;
    List parts = {0};
    if (!module || !fused || !resolve_name(merge, fused, &name))
        return NULL;
    for (ExpertForm form = EXPERTS_JOINED_AS_LLAMA; !name && !parts.count && form <= EXPERTS_JOINED_AS_MIXTRAL;
         form++) {
        if (!list_experts(merge, module, expert_projections(form) + first, count, &parts))
            return NULL;
    }
    if (!parts.count)
        return merge_target(merge, fused);
    const Shape *each = &((const Tensor *)parts.items[0])->shape;
    const Shape stack = SHAPE(parts.count / count, count * each->dims[0], each->dims[1]);
    return merge_change_of(merge, fused, fused, derived_concatenate(&parts, &stack, merge->arena, merge->err));
}
