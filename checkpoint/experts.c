#include "checkpoint/experts.h"

#include <ctype.h>
#include <string.h>

#include "tensor/derived.h"

enum { PROJECTIONS = 3 };            /* gate, up, down */
enum { MAX_STACK_NAME_BYTES = 256 }; /* each expert gets a copy */

static const char *const llama_names[PROJECTIONS] = {"gate_proj", "up_proj", "down_proj"};
static const char *const mixtral_names[PROJECTIONS] = {"w1", "w3", "w2"};

typedef struct {
    const char *model_type;
    const char *const *names; /* of X.experts.N.NAME.weight */
} Convention;

/* Those that transformers saves one expert at a time. Others, such as gpt-oss, fuse and transpose their stacks. */
static const Convention conventions[] = {
    {"deepseek_v2", llama_names}, {"deepseek_v3", llama_names},   {"dots1", llama_names},
    {"glm4_moe", llama_names},    {"glm4_moe_lite", llama_names}, {"minimax_m2", mixtral_names},
    {"mixtral", mixtral_names},   {"olmoe", llama_names},         {"phimoe", mixtral_names},
    {"qwen2_moe", llama_names},   {"qwen3_5_moe", llama_names},   {"qwen3_5_moe_text", llama_names},
    {"qwen3_moe", llama_names},   {"qwen3_next", llama_names},
};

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

/* PROJECTIONS if it is none of their weights. */
static unsigned find_projection(const char *text)
{
    static const char *const stacked[PROJECTIONS] = {"gate_proj.weight", "up_proj.weight", "down_proj.weight"};
    unsigned projection = 0;
    while (projection < PROJECTIONS && strcmp(text, stacked[projection]))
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

bool experts_add(const char *model_type, const Tensor *stack, Checkpoint *checkpoint, Error *err)
{
    const Convention *convention = NULL;
    for (size_t i = 0; i < COUNT_OF(conventions); i++) {
        if (!strcmp(conventions[i].model_type, model_type))
            convention = &conventions[i];
    }
    const unsigned projection = find_projection(cut_name(stack->name).projection);
    if (!convention || projection == PROJECTIONS || stack->shape.rank != 3 || !shape_elements(&stack->shape) ||
        strlen(stack->name) > MAX_STACK_NAME_BYTES)
        return fail(err, "tensor %s holds stacked experts, and qfs cannot lay them out as model type \"%s\" does",
                    stack->name, model_type);
    return add_slices(stack, convention->names[projection], checkpoint, err);
}
