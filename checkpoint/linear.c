#include "checkpoint/linear.h"

#include <ctype.h>
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "tensor/derived.h"

static const char marker[] = ".experts.";
static const char digits[] = "0123456789";
enum { GATE, UP, DOWN };

/* A tensor belongs to one expert if some word after the marker is a number. Fused experts have names such as fc1. */
static bool is_of_one_expert(const Tensor *tensor)
{
    for (const char *dot = strstr(tensor->name, marker); dot; dot = strchr(dot + 1, '.')) {
        const char *word = dot + 1;
        if (isdigit((unsigned char)*word) && word[strspn(word, digits)] == '.')
            return checkpoint_wants(tensor);
    }
    return false;
}

/* Tells whether the tensor is in the module PARENT.experts.NUMBER.PROJECTION, for one of the projections. */
static bool is_projection(const Tensor *tensor, const char *const *projections)
{
    const char *number = strstr(tensor->name, marker) + strlen(marker);
    const char *end = number + strspn(number, digits);
    if (end == number || *end != '.')
        return false;
    for (int i = 0; i < EXPERT_PROJECTIONS; i++) {
        if (text_starts_with(end + 1, projections[i]) && end[1 + strlen(projections[i])] == '.')
            return true;
    }
    return false;
}

/* Finds the first tensor of a single expert that is in none of the projections. With NULL, any such tensor will do. */
static const Tensor *find_other(const Model *model, const char *const *projections)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (is_of_one_expert(tensor) && !(projections && is_projection(tensor, projections)))
            return tensor;
    }
    return NULL;
}

/* Lists the experts' gate and up weights in turn, and their down weights, for as many as are whole. */
static bool list_parts(const Model *model, const char *parent, List *gates_and_ups, List *downs, Arena *arena,
                       Error *err)
{
    const char *const *names = expert_projections(EXPERTS_JOINED_AS_LLAMA);
    for (size_t expert = 0;; expert++) {
        AUTO_ARENA Arena scratch = {0};
        const Tensor *parts[EXPERT_PROJECTIONS];
        for (int i = 0; i < EXPERT_PROJECTIONS; i++) {
            const char *name = arena_printf(&scratch, err, "%s%zu.%s.weight", parent, expert, names[i]);
            if (!name)
                return false;
            parts[i] = names_get(&model->by_name, name);
            if (!parts[i])
                return true;
        }
        if (!list_push(gates_and_ups, arena, parts[GATE], err) || !list_push(gates_and_ups, arena, parts[UP], err))
            return false;
        if (!list_push(downs, arena, parts[DOWN], err))
            return false;
    }
}

static bool add_concatenated(Checkpoint *checkpoint, const char *parent, const char *ending, const List *parts,
                             const Shape *shape, Error *err)
{
    const char *name = arena_printf(checkpoint->arena, err, "%s%s", parent, ending);
    return checkpoint_add(checkpoint, name, derived_concatenate(parts, shape, checkpoint->arena, err), err);
}

/* gate_up_proj is [experts, 2 * inner, hidden], with the gate first; down_proj is [experts, hidden, inner]. */
static bool fuse(const Model *model, const char *parent, Checkpoint *checkpoint, size_t *fused, Error *err)
{
    Arena *arena = checkpoint->arena;
    List gates_and_ups = {0};
    List downs = {0};
    if (!list_parts(model, parent, &gates_and_ups, &downs, arena, err))
        return false;
    if (!downs.count)
        return fail(err, "%s0 lacks a projection, so the experts cannot be fused", parent);
    const Shape *up = &((const Tensor *)gates_and_ups.items[0])->shape;
    const Shape *down = &((const Tensor *)downs.items[0])->shape;
    if (up->rank != 2 || !shape_equal(down, &SHAPE(up->dims[1], up->dims[0])))
        return fail(err, "%s0 has weights of %s and %s; expected a matrix and its transpose", parent,
                    shape_text(up).text, shape_text(down).text);
    *fused += gates_and_ups.count + downs.count;
    const Shape gate_up_shape = SHAPE(downs.count, 2 * up->dims[0], up->dims[1]);
    const Shape down_shape = SHAPE(downs.count, up->dims[1], up->dims[0]);
    if (!add_concatenated(checkpoint, parent, "gate_up_proj", &gates_and_ups, &gate_up_shape, err))
        return false;
    return add_concatenated(checkpoint, parent, "down_proj", &downs, &down_shape, err);
}

static bool add_tensor(const Model *model, const Tensor *tensor, Checkpoint *checkpoint, Error *err)
{
    if (!checkpoint_wants(tensor))
        return true;
    if (names_get(&model->transposed, tensor->name))
        return checkpoint_add(checkpoint, tensor->name, derived_transpose(tensor, checkpoint->arena, err), err);
    return checkpoint_add(checkpoint, tensor->name, tensor, err);
}

static bool add_fused(const Model *model, Checkpoint *checkpoint, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable parents = {0};
    size_t split = 0;
    size_t fused = 0;
    list_each (const Tensor, tensor, &model->tensors) {
        if (!is_of_one_expert(tensor)) {
            if (!add_tensor(model, tensor, checkpoint, err))
                return false;
            continue;
        }
        if (!text_ends_with(tensor->name, ".weight"))
            return fail(err, "tensor %s has no place among fused experts", tensor->name);
        split++;
        const int length = (int)(strstr(tensor->name, marker) + strlen(marker) - tensor->name);
        const char *parent = arena_printf(&scratch, err, "%.*s", length, tensor->name);
        if (!parent)
            return false;
        if (names_get(&parents, parent))
            continue;
        if (!names_put(&parents, &scratch, parent, parent, err) || !fuse(model, parent, checkpoint, &fused, err))
            return false;
    }
    if (fused != split)
        return fail(err, "some experts are missing or incomplete, so the others cannot be fused");
    return true;
}

static bool add_unfused(const Model *model, Checkpoint *checkpoint, Error *err)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (!add_tensor(model, tensor, checkpoint, err))
            return false;
    }
    return true;
}

/* Such a type has code of its own, which keeps the experts as they were quantized, or is newer than the registry. */
static bool warn_of_unknown_type(Model *model, const Tensor *example, const json_t *config, Error *err)
{
    return model_warn(model, err, "unverified_experts",
                      "checkpoint/ has a tensor for each expert, such as %s, and qfs does not know whether model type "
                      "\"%s\" loads those; if the loader reports missing weights, the model is wrong",
                      example->name, model_type_of(config));
}

bool linear_translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    const Tensor *example = find_other(model, NULL);
    const json_t *config = checkpoint->config;
    const ExpertForm form = expert_form_of(config);
    const char *const *joined = expert_projections(form);
    const bool loads_as_stored =
        !example || !config || form == EXPERTS_SEPARATE || (joined && !find_other(model, joined));
    if (loads_as_stored)
        return add_unfused(model, checkpoint, err);
    if (form == EXPERTS_UNKNOWN)
        return warn_of_unknown_type(model, example, config, err) && add_unfused(model, checkpoint, err);
    if (form == EXPERTS_FUSED_OTHERWISE || find_other(model, expert_projections(EXPERTS_JOINED_AS_LLAMA)))
        return fail(err, "tensor %s belongs to one expert, but model type \"%s\" holds them fused", example->name,
                    model_type_of(config));
    /* In either form, one of the two classes could fill the experts at random. */
    if (has_own_model_code(config))
        return fail(err,
                    "tensor %s belongs to one expert; transformers holds those of model type \"%s\" fused, but the "
                    "class in the config's \"auto_map\" may not",
                    example->name, model_type_of(config));
    return add_fused(model, checkpoint, err);
}
