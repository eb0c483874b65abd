#include "checkpoint/mlx.h"

#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/experts.h"
#include "checkpoint/tied_head.h"
#include "tensor/derived.h"

/* Names that only MLX's model classes have. Other releases and forks of mlx-lm use them for more model types. */
static const char *const foreign_names[] = {".embed_q.", ".unembed_out."};

static const Architecture *find_architecture(const json_t *config, Error *err)
{
    if (json_member(config, "model_file"))
        return fail_null(err, "config.json names its own MLX model class, which may rename or re-lay tensors");
    const char *model_type = json_get_string(config, "model_type", err);
    if (!model_type)
        return fail_null_in(err, "config.json");
    const Architecture *architecture = architecture_of(config);
    if (architecture->mlx.is_known)
        return architecture;
    return fail_null(err, "MLX renames or re-lays the tensors of many models, and qfs cannot restore model type \"%s\"",
                     model_type);
}

/* Swapping an axis of length one moves no value. */
static const Tensor *restore_convolution(const Tensor *tensor, Arena *arena, Error *err)
{
    if (tensor->shape.rank != 3 || tensor->shape.dims[2] != 1)
        return fail_null(err, "tensor %s: its shape is %s; expected [channels, width, 1]", tensor->name,
                         shape_text(&tensor->shape).text);
    return derived_reshape(tensor, &SHAPE(tensor->shape.dims[0], 1, tensor->shape.dims[1]), arena, err);
}

static const Tensor *restore(const Architecture *architecture, const Tensor *tensor, Arena *arena, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(foreign_names); i++) {
        if (strstr(tensor->name, foreign_names[i]))
            return fail_null(err, "tensor %s is a piece of a projection that MLX split", tensor->name);
    }
    if (architecture->mlx.convolution && text_ends_with(tensor->name, architecture->mlx.convolution))
        return restore_convolution(tensor, arena, err);
    for (const char *const *suffix = architecture->mlx.shifted_norms; suffix && *suffix; suffix++) {
        if (text_ends_with(tensor->name, *suffix))
            return derived_sum(tensor, -1, arena, err);
    }
    return tensor;
}

static bool add_tensor(const Model *model, const Architecture *architecture, const Tensor *tensor,
                       Checkpoint *checkpoint, Error *err)
{
    if (experts_is_stack(tensor))
        return experts_add(model, tensor, checkpoint, err);
    /* mlx-lm uses a head that it saved, which it may have trained or quantized apart from the embedding. */
    const Tensor *embedding = tied_head_embedding(model, tensor);
    bool is_copy = false;
    if (embedding &&
        !(tied_head_is_copy(tensor, embedding, &is_copy, err) && (is_copy || tied_head_untie(checkpoint->config, err))))
        return false;
    return is_copy ||
           checkpoint_add(checkpoint, tensor->name, restore(architecture, tensor, checkpoint->arena, err), err);
}

bool mlx_translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    const Architecture *architecture = find_architecture(model->config, err);
    if (!architecture)
        return false;
    list_each (const Tensor, tensor, &model->tensors) {
        if (!add_tensor(model, architecture, tensor, checkpoint, err))
            return false;
    }
    return true;
}
