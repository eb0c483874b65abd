#include "checkpoint/mlx/mlx.h"

#include <string.h>

#include "architectures/registry.h"
#include "checkpoint/experts.h"
#include "checkpoint/mlx/multimodal.h"
#include "checkpoint/mlx/rewrites.h"
#include "checkpoint/tied_head.h"

/* Only MLX's model classes have these names. Other releases and forks of mlx-lm use them for more model types. */
static const char *const foreign_names[] = {".embed_q.", ".unembed_out."};

static const MlxMapping *find_mapping(const json_t *config, Error *err)
{
    if (json_member(config, "model_file"))
        return fail_null(err, "config.json names its own MLX model class, which may rename or re-lay tensors");
    const char *model_type = json_get_string(config, "model_type", err);
    if (!model_type)
        return fail_null_in(err, "config.json");
    const MlxMapping *mapping = architecture_of(config)->mlx;
    if (mapping)
        return mapping;
    return fail_null(err, "MLX renames or re-lays the tensors of many models, and qfs cannot restore model type \"%s\"",
                     model_type);
}

/* mlx-lm uses a head that it saved, which it may have trained or quantized apart from the embedding. */
static bool add_head(const Tensor *head, const Tensor *embedding, const char *name, Checkpoint *checkpoint, Error *err)
{
    bool is_copy;
    if (!tied_head_is_copy(head, embedding, &is_copy, err))
        return false;
    if (is_copy)
        return true;
    return tied_head_set_tied(checkpoint->config, false, err) && checkpoint_add(checkpoint, name, head, err);
}

/* `name` is the tensor's, with the start that the original has. */
static bool add_tensor(Translation *translation, const MlxMapping *mapping, const Tensor *tensor, const char *name)
{
    Checkpoint *checkpoint = translation->checkpoint;
    Error *err = translation->err;
    RewriteMatch match;
    if (!rewrite_find(translation, mapping, tensor, &match))
        return false;
    /* A rule with two operands is applied once, at the first. */
    if (match.rule)
        return tensor != match.operands[0] || rewrite_apply(translation, &match, name);
    if (experts_is_stack(tensor))
        return experts_add(translation->model, name, tensor, checkpoint, err);
    for (size_t i = 0; i < COUNT_OF(foreign_names); i++) {
        if (strstr(tensor->name, foreign_names[i]))
            return fail(err, "tensor %s is a piece of a projection that MLX split", tensor->name);
    }
    const Tensor *embedding = tied_head_embedding(translation->model, tensor);
    if (embedding)
        return add_head(tensor, embedding, name, checkpoint, err);
    return checkpoint_add(checkpoint, name, tensor, err);
}

bool mlx_translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    const MlxMapping *mapping = find_mapping(model->config, err);
    if (!mapping)
        return false;
    const bool is_multimodal = mapping->text_models != NULL;
    const Renaming *renamings =
        is_multimodal ? multimodal_configure(model, mapping, checkpoint, err) : multimodal_unnest(model);
    if (is_multimodal && !renamings)
        return false;

    AUTO_ARENA Arena scratch = {0};
    Translation translation = {.model = model, .checkpoint = checkpoint, .scratch = &scratch, .err = err};
    list_each (const Tensor, tensor, &model->tensors) {
        const char *name =
            renamings ? multimodal_rename(renamings, tensor->name, checkpoint->arena, err) : tensor->name;
        if (!name || !add_tensor(&translation, mapping, tensor, name))
            return false;
    }
    return !is_multimodal || multimodal_settle_head(model, checkpoint, err);
}
