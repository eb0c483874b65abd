/* A GGUF model's tensors under their Hugging Face names, with the converter's changes undone. */
#include "checkpoint/gguf/gguf.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/gguf/config.h"
#include "checkpoint/gguf/rope.h"
#include "checkpoint/gguf/tokenizer.h"
#include "tensor/derived.h"

static const TensorRule embedding = {"token_embd.weight", "model.embed_tokens.weight", AXIS_VOCABULARY, AXIS_HIDDEN};
static const TensorRule final_norm = {"output_norm.weight", "model.norm.weight", AXIS_HIDDEN};
static const TensorRule head = {"output.weight", "lm_head.weight", AXIS_VOCABULARY, AXIS_HIDDEN};

/* Where rules apply: a layer, or the whole model. */
typedef struct {
    const char *gguf_prefix, *prefix;
    uint64_t lengths[AXIS_COUNT];
} Scope;

static Scope model_scope(const Translation *translation)
{
    const int64_t width = gguf_configured(translation, "head_dim");
    const int64_t query = width * gguf_configured(translation, "num_attention_heads");
    const int64_t key = width * gguf_configured(translation, "num_key_value_heads");
    const int64_t mlp = gguf_configured(translation, "intermediate_size");
    return (Scope){
        .gguf_prefix = "",
        .prefix = "",
        .lengths[AXIS_HIDDEN] = gguf_configured(translation, "hidden_size"),
        .lengths[AXIS_VOCABULARY] = gguf_configured(translation, "vocab_size"),
        .lengths[AXIS_HEAD] = width,
        .lengths[AXIS_QUERY] = query,
        .lengths[AXIS_KEY] = key,
        .lengths[AXIS_QUERY_KEY_VALUE] = query + 2 * key,
        .lengths[AXIS_MLP] = mlp,
        .lengths[AXIS_GATE_UP] = 2 * mlp,
        .lengths[AXIS_EXPERTS] =
            max_u64(gguf_configured(translation, "num_experts"), gguf_configured(translation, "num_local_experts")),
        .lengths[AXIS_EXPERT_MLP] = gguf_configured(translation, "moe_intermediate_size"),
    };
}

static Shape expected_shape(const Scope *scope, const TensorRule *rule)
{
    const uint64_t rows = scope->lengths[rule->rows], columns = scope->lengths[rule->columns];
    if (rule->after_expert)
        return SHAPE(scope->lengths[AXIS_EXPERTS], rows, columns);
    return rule->columns ? SHAPE(rows, columns) : SHAPE(rows);
}

static const Tensor *undo_conversion(Translation *translation, const Scope *scope, const TensorRule *rule,
                                     const Tensor *tensor)
{
    const GgufMapping *mapping = translation->mapping;
    Arena *arena = translation->checkpoint->arena;
    if (mapping->has_norms_plus_one && text_ends_with(rule->gguf_name, "norm.weight"))
        return derived_sum(tensor, -1, arena, translation->err);
    if (mapping->has_interleaved_heads &&
        (text_starts_with(rule->gguf_name, "attn_q.") || text_starts_with(rule->gguf_name, "attn_k.")))
        return derived_permute(tensor,
                               &SHAPE(tensor->shape.dims[0] / scope->lengths[AXIS_HEAD], scope->lengths[AXIS_HEAD] / 2,
                                      2, shape_elements(&tensor->shape) / tensor->shape.dims[0]),
                               1, &tensor->shape, arena, translation->err);
    return tensor;
}

static const Tensor *take_by_rule(Translation *translation, const Scope *scope, const TensorRule *rule)
{
    const Shape shape = expected_shape(scope, rule);
    const char *name =
        arena_printf(translation->scratch, translation->err, "%s%s", scope->gguf_prefix, rule->gguf_name);
    return gguf_take_tensor(translation, name, &shape);
}

/* Early files have a tensor for each expert: blk.0.ffn_up.7.weight is blk.0.ffn_up_exps.weight[7]. */
static const Tensor *take_lone_expert(Translation *translation, const Scope *scope, const TensorRule *rule,
                                      uint64_t expert)
{
    const int stem_bytes = (int)(strlen(rule->gguf_name) - strlen("_exps.weight"));
    const char *name = arena_printf(translation->scratch, translation->err, "%s%.*s.%" PRIu64 ".weight",
                                    scope->gguf_prefix, stem_bytes, rule->gguf_name, expert);
    return gguf_take_tensor(translation, name, &SHAPE(scope->lengths[rule->rows], scope->lengths[rule->columns]));
}

static bool add_experts(Translation *translation, const Scope *scope, const TensorRule *rule)
{
    Arena *arena = translation->checkpoint->arena;
    Error *err = translation->err;
    const bool is_stacked = !names_get_joined(&translation->model->by_name, scope->gguf_prefix, "ffn_up.0.weight");
    const Tensor *stack = is_stacked ? take_by_rule(translation, scope, rule) : NULL;
    if (is_stacked && !stack)
        return false;
    for (uint64_t i = 0; i < scope->lengths[AXIS_EXPERTS]; i++) {
        const Tensor *expert =
            stack ? derived_slice(stack, i, arena, err) : take_lone_expert(translation, scope, rule, i);
        const char *name =
            arena_printf(arena, err, "%s%s%" PRIu64 "%s", scope->prefix, rule->name, i, rule->after_expert);
        if (!checkpoint_add(translation->checkpoint, name, expert, err))
            return false;
    }
    return true;
}

static bool apply_rule(Translation *translation, const Scope *scope, const TensorRule *rule)
{
    Checkpoint *checkpoint = translation->checkpoint;
    Error *err = translation->err;
    if (rule->config_switch && !json_is_true(json_object_get(translation->config, rule->config_switch)))
        return true;
    if (rule->after_expert)
        return add_experts(translation, scope, rule);
    const Tensor *tensor = take_by_rule(translation, scope, rule);
    return tensor && checkpoint_add(checkpoint, arena_printf(checkpoint->arena, err, "%s%s", scope->prefix, rule->name),
                                    undo_conversion(translation, scope, rule, tensor), err);
}

/* The first tensor of an optional group decides, and the others must follow it. */
static bool decide_switch(Translation *translation, const Scope *scope, const TensorRule *rule)
{
    if (!rule->config_switch || json_object_get(translation->config, rule->config_switch))
        return true;
    const bool is_there = names_get_joined(&translation->model->by_name, scope->gguf_prefix, rule->gguf_name);
    return json_put(translation->config, rule->config_switch, json_boolean(is_there), translation->err);
}

static bool add_layer(Translation *translation, Scope scope, int64_t layer)
{
    scope.gguf_prefix = arena_printf(translation->scratch, translation->err, "blk.%" PRId64 ".", layer);
    scope.prefix = arena_printf(translation->scratch, translation->err, "model.layers.%" PRId64 ".", layer);
    if (!scope.gguf_prefix || !scope.prefix)
        return false;
    for (const TensorRule *const *group = translation->mapping->per_layer; *group; group++) {
        for (const TensorRule *rule = *group; rule->name; rule++) {
            if (!decide_switch(translation, &scope, rule) || !apply_rule(translation, &scope, rule))
                return false;
        }
    }
    return true;
}

static bool add_tensors(Translation *translation)
{
    const Scope scope = model_scope(translation);
    if (!apply_rule(translation, &scope, &embedding))
        return false;
    for (int64_t layer = 0; layer < gguf_configured(translation, "num_hidden_layers"); layer++) {
        if (!add_layer(translation, scope, layer))
            return false;
    }
    const bool is_tied = !names_get(&translation->model->by_name, head.gguf_name);
    return apply_rule(translation, &scope, &final_norm) && (is_tied || apply_rule(translation, &scope, &head)) &&
           json_put(translation->config, "tie_word_embeddings", json_boolean(is_tied), translation->err);
}

static bool check_tensors_taken(const Translation *translation)
{
    list_each (const Tensor, tensor, &translation->model->tensors) {
        /* An input scale serves only to quantize activations. */
        if (!names_get(&translation->taken, tensor->name) && !text_ends_with(tensor->name, ".input_scale"))
            return fail(translation->err, "tensor %s has no counterpart in %s", tensor->name,
                        translation->mapping->class_name);
    }
    return true;
}

bool gguf_translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Translation translation = {.model = model, .checkpoint = checkpoint, .scratch = &scratch, .err = err};
    if (!(translation.settings = json_keep(&scratch, json_object(), err)) || !gguf_start_config(&translation) ||
        !gguf_configure_rope(&translation) || !gguf_check_settings_taken(&translation) || !add_tensors(&translation) ||
        !check_tensors_taken(&translation))
        return false;
    checkpoint->config = translation.config;
    checkpoint->weights_stem = "model";
    return checkpoint->has_tokenizer || gguf_add_tokenizer(model, checkpoint, model->dialect_context, err);
}
