#include "checkpoint/experts.h"

#include <ctype.h>
#include <string.h>

#include "architectures/registry.h"

/* The parts of a stack's name, such as X.experts.PROJECTION: the length of X, and the text from PROJECTION on. */
typedef struct {
    int parent_bytes;
    const char *projection;
} StackName;

static StackName cut_name(const char *name)
{
    static const char *const markers[] = {".experts.", ".switch_mlp."};
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        const char *marker = strstr(name, markers[i]);
        const char *rest = marker ? marker + strlen(markers[i]) : "";
        if (!isdigit((unsigned char)*rest) && strchr(rest, '.'))
            return (StackName){.parent_bytes = (int)(marker - name), .projection = rest};
    }
    return (StackName){0};
}

bool experts_is_stack(const Tensor *tensor)
{
    return cut_name(tensor->name).projection;
}

/* Returns which of an expert's weights the text names, or EXPERT_PROJECTIONS if it names none. */
static unsigned find_projection(const char *text)
{
    static const char *const stacked[EXPERT_PROJECTIONS] = {"gate_proj.weight", "up_proj.weight", "down_proj.weight"};
    if (!text)
        return EXPERT_PROJECTIONS;
    for (unsigned projection = 0; projection < EXPERT_PROJECTIONS; projection++) {
        if (!strcmp(text, stacked[projection]))
            return projection;
    }
    return EXPERT_PROJECTIONS;
}

bool experts_add(const Model *model, const char *name, const Tensor *stack, Checkpoint *checkpoint, Error *err)
{
    const Architecture *architecture = architecture_of(model->config);
    const char *const *names = architecture->has_known_stacks ? expert_projections(architecture->experts) : NULL;
    const StackName parts = cut_name(name);
    const unsigned projection = find_projection(parts.projection);
    if (!names || projection == EXPERT_PROJECTIONS || stack->shape.rank != 3)
        return fail(err, "tensor %s holds stacked experts, and qfs cannot lay them out as model type \"%s\" does",
                    stack->name, model_type_of(model->config));
    const char *before = arena_printf(checkpoint->arena, err, "%.*s.experts.", parts.parent_bytes, name);
    const char *after = arena_printf(checkpoint->arena, err, ".%s.weight", names[projection]);
    return checkpoint_add_slices(checkpoint, before, after, stack, err);
}
