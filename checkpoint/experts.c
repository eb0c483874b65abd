#include "checkpoint/experts.h"

#include <ctype.h>
#include <string.h>

#include "architectures/registry.h"
#include "tensor/derived.h"

enum { MAX_STACK_NAME_BYTES = 256 }; /* each expert gets a copy */

/* A stack's name, cut after X and before PROJECTION. */
typedef struct {
    int parent_bytes;
    const char *projection;
} StackName;

static StackName cut_name(const char *name)
{
    static const char *const markers[] = {".experts.", ".switch_mlp."};
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        const char *marker = strstr(name, markers[i]), *rest = marker ? marker + strlen(markers[i]) : "";
        if (!isdigit((unsigned char)*rest) && strchr(rest, '.'))
            return (StackName){(int)(marker - name), rest};
    }
    return (StackName){0};
}

bool experts_is_stack(const Tensor *tensor)
{
    return cut_name(tensor->name).projection;
}

/* EXPERT_PROJECTIONS if it is none of their weights. */
static unsigned find_projection(const char *text)
{
    static const char *const stacked[EXPERT_PROJECTIONS] = {"gate_proj.weight", "up_proj.weight", "down_proj.weight"};
    unsigned projection = 0;
    while (projection < EXPERT_PROJECTIONS && (!text || strcmp(text, stacked[projection])))
        projection++;
    return projection;
}

static bool add_slices(const Tensor *stack, const char *projection, Checkpoint *checkpoint, Error *err)
{
    if (checkpoint->tensors.count + stack->shape.dims[0] > LIMIT_TENSORS)
        return fail_as(err, ERROR_LIMIT, "tensor %s: its experts are past the limit of %" PRIu64 " tensors",
                       stack->name, LIMIT_TENSORS);
    const int parent_bytes = cut_name(stack->name).parent_bytes;
    for (uint64_t expert = 0; expert < stack->shape.dims[0]; expert++) {
        const char *name = arena_printf(checkpoint->arena, err, "%.*s.experts.%" PRIu64 ".%s.weight", parent_bytes,
                                        stack->name, expert, projection);
        if (!checkpoint_add(checkpoint, name, derived_slice(stack, expert, checkpoint->arena, err), err))
            return false;
    }
    return true;
}

bool experts_add(const Model *model, const Tensor *stack, Checkpoint *checkpoint, Error *err)
{
    const Architecture *architecture = architecture_of(model->config);
    const char *const *names = architecture->has_known_stacks ? expert_projections(architecture->experts) : NULL;
    const unsigned projection = find_projection(cut_name(stack->name).projection);
    if (!names || projection == EXPERT_PROJECTIONS || stack->shape.rank != 3 || !shape_elements(&stack->shape) ||
        strlen(stack->name) > MAX_STACK_NAME_BYTES)
        return fail(err, "tensor %s holds stacked experts, and qfs cannot lay them out as model type \"%s\" does",
                    stack->name, model_type_of(model->config));
    return add_slices(stack, names[projection], checkpoint, err);
}
