#include "checkpoint/mlx/rewrites.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/gguf/evaluator.h"
#include "tensor/plain.h"

/* "q_norm.weight" ends "layer.q_norm.weight", but not "layer.seq_norm.weight". */
static bool ends_with_words(const char *name, const char *ending)
{
    if (!ending || !text_ends_with(name, ending))
        return false;
    const size_t start = strlen(name) - strlen(ending);
    return !start || name[start - 1] == '.';
}

static bool find_operands(Translation *translation, const char *module, RewriteMatch *match)
{
    const Rewrite *rule = match->rule;
    for (size_t i = 0; i < MAX_REWRITE_OPERANDS && rule->stored[i]; i++) {
        const Tensor *operand = names_get_joined(&translation->model->by_name, module, rule->stored[i]);
        if (!operand)
            return fail(translation->err, "tensor %s%s is missing", module, rule->stored[i]);
        if (operand->shape.rank != rule->rank || tensor_is_integer(operand))
            return fail(translation->err, "tensor %s is %s of shape %s; expected floats with %u axes", operand->name,
                        operand->encoding, shape_text(&operand->shape).text, rule->rank);
        match->operands[i] = operand;
    }
    return true;
}

bool rewrite_find(Translation *translation, const MlxMapping *mapping, const Tensor *tensor, RewriteMatch *match)
{
    *match = (RewriteMatch){0};
    for (size_t list = 0; list < MAX_REWRITE_LISTS && mapping->rewrites[list]; list++) {
        for (const Rewrite *rule = mapping->rewrites[list]; rule->stored[0]; rule++) {
            for (size_t i = 0; i < MAX_REWRITE_OPERANDS; i++) {
                if (!ends_with_words(tensor->name, rule->stored[i]))
                    continue;
                match->rule = rule;
                const char *module =
                    text_without_suffix(translation->scratch, tensor->name, rule->stored[i], translation->err);
                return module && find_operands(translation, module, match);
            }
        }
    }
    return true;
}

static const Tensor *compute(Translation *translation, const RewriteMatch *match)
{
    static const char *const names[MAX_REWRITE_OPERANDS] = {"a", "b"};
    if (!match->rule->formula)
        return match->operands[0];
    for (size_t i = 0; i < MAX_REWRITE_OPERANDS && match->operands[i]; i++) {
        if (!names_put(&translation->operands, translation->scratch, names[i], match->operands[i], translation->err))
            return NULL;
    }
    Value result;
    return formula_evaluate(translation, match->rule->formula, &result) ? result.tensor : NULL;
}

bool rewrite_apply(Translation *translation, const RewriteMatch *match, const char *name)
{
    Checkpoint *checkpoint = translation->checkpoint;
    Error *err = translation->err;
    const Rewrite *rule = match->rule;
    const Tensor *tensor = compute(translation, match);
    if (!tensor)
        return false;
    if (!rule->name)
        return checkpoint_add(checkpoint, name, tensor, err);

    const int module_bytes = (int)(strlen(name) - strlen(rule->stored[0]));
    const int fixed_bytes = (int)strcspn(rule->name, "%");
    const char *start = arena_printf(checkpoint->arena, err, "%.*s%.*s", module_bytes, name, fixed_bytes, rule->name);
    if (!rule->name[fixed_bytes])
        return checkpoint_add(checkpoint, start, tensor, err);
    return checkpoint_add_slices(checkpoint, start, rule->name + fixed_bytes + 1, tensor, err);
}
