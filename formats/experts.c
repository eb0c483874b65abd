#include "formats/experts.h"

#include <ctype.h>
#include <string.h>

#include "formats/decode.h"
#include "formats/derived.h"

enum { GATE, UP, DOWN, PROJECTIONS };
enum { MAX_STACK_NAME_BYTES = 256 }; /* each expert gets a copy */

static const char *const llama_names[PROJECTIONS] = {"gate_proj", "up_proj", "down_proj"};
static const char *const mixtral_names[PROJECTIONS] = {"w1", "w3", "w2"};

typedef struct {
    const char *model_type;
    /* Of X.experts.N.NAME.weight. NULL for X.experts.gate_up_proj [E, 2I, H] and X.experts.down_proj [E, H, I]. */
    const char *const *names;
} Convention;

static const Convention conventions[] = {
    {"deepseek_v2", llama_names}, {"deepseek_v3", llama_names},   {"dots1", llama_names},
    {"glm4_moe", llama_names},    {"glm4_moe_lite", llama_names}, {"minimax_m2", mixtral_names},
    {"mixtral", mixtral_names},   {"olmoe", llama_names},         {"phimoe", mixtral_names},
    {"qwen2_moe", llama_names},   {"qwen3_5_moe", NULL},          {"qwen3_5_moe_text", NULL},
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
        return fail(err, "tensor %s: its experts are past the limit of %" PRIu64 " tensors", stack->name,
                    LIMIT_TENSORS);
    const int parent_bytes = cut_name(stack->name).parent_bytes;
    for (uint64_t expert = 0; expert < stack->shape.dims[0]; expert++) {
        const char *name = arena_printf(checkpoint->arena, err, "%.*s.experts.%" PRIu64 ".%s.weight", parent_bytes,
                                        stack->name, expert, projection);
        if (!checkpoint_add(checkpoint, name, derived_slice(stack, expert, checkpoint->arena, err), err))
            return false;
    }
    return true;
}

/* The layout of a fused tensor is its two stacks: each expert has its gate matrix, then its up matrix. */
static uint64_t fused_working_bytes(const Tensor *tensor, uint64_t count)
{
    const Tensor *const *halves = tensor->layout;
    return size_add(count * sizeof(float),
                    max_u64(tensor_working_bytes(halves[GATE], count), tensor_working_bytes(halves[UP], count)));
}

static bool decode_fused(Decode *decode)
{
    const Tensor *const *halves = decode->tensor->layout;
    const uint64_t matrix = halves[GATE]->shape.dims[1] * halves[GATE]->shape.dims[2];
    float *values = decode_scratch(decode, decode->count * sizeof *values);
    for (uint64_t at = decode->first, end = at + decode->count; values && at < end;) {
        const uint64_t index = at / matrix, within = at % matrix, count = min_u64(end - at, matrix - within);
        if (!tensor_decode_floats(decode->runtime, halves[index % 2], index / 2 * matrix + within, count, values,
                                  decode->err))
            return false;
        decode_emit(decode, at, values, count);
        at += count;
    }
    return values;
}

static const Tensor *fuse(const Tensor *gate, const Tensor *up, Arena *arena, Error *err)
{
    static const Decoder decoder = {fused_working_bytes, decode_fused};
    const Tensor *const halves[] = {gate, up};
    Tensor fused = *gate;
    fused.shape.dims[1] *= 2;
    fused.stored_bytes += up->stored_bytes;
    fused.granule = 1;
    fused.decoder = &decoder;
    fused.layout = arena_copy(arena, halves, sizeof halves, err);
    return fused.layout ? arena_copy(arena, &fused, sizeof fused, err) : NULL;
}

static bool add_fused(const Model *model, const Tensor *stack, unsigned projection, Checkpoint *checkpoint, Error *err)
{
    Arena *arena = checkpoint->arena;
    const StackName cut = cut_name(stack->name);
    const char *name = arena_printf(arena, err, "%.*s.experts.%s", cut.parent_bytes, stack->name,
                                    projection == DOWN ? "down_proj" : "gate_up_proj");
    if (projection == DOWN)
        return checkpoint_add(checkpoint, name, stack, err);

    const char *twin_name = arena_printf(arena, err, "%.*s%s.weight", (int)(cut.projection - stack->name), stack->name,
                                         llama_names[projection == GATE ? UP : GATE]);
    if (!twin_name)
        return false;
    const Tensor *twin = names_get(&model->by_name, twin_name);
    if (!twin || twin->error || tensor_is_integer(twin) || !shape_equal(&twin->shape, &stack->shape))
        return fail(err, "tensor %s: expected floats of the same shape in %s", stack->name, twin_name);
    return projection == UP || checkpoint_add(checkpoint, name, fuse(stack, twin, arena, err), err);
}

bool experts_add(const Model *model, const char *model_type, const Tensor *stack, Checkpoint *checkpoint, Error *err)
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
    return convention->names ? add_slices(stack, convention->names[projection], checkpoint, err)
                             : add_fused(model, stack, projection, checkpoint, err);
}
