/* mistral.rs saves the model that it loaded, from a list written for each architecture. Most names and values are
 * the original checkpoint's; the registry has the exceptions. */
#include "checkpoint/uqff.h"

#include <fnmatch.h>
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/experts.h"
#include "checkpoint/tied_head.h"

static bool is_available(const Model *model, const char *name)
{
    const Checkpoint *base = model->base ? model->base->checkpoint : NULL;
    return names_get(&model->by_name, name) || (base && names_get(&base->by_name, name));
}

/* The tensor's name in the original. Fails if it cannot be restored. */
static const char *original_name(const Model *model, const Tensor *tensor, Arena *arena, Error *err)
{
    for (const UqffQuirk *quirk = architecture_of(model->config)->uqff.quirks; quirk->suffix; quirk++) {
        if (!text_ends_with(tensor->name, quirk->suffix))
            continue;
        if (quirk->kind == QUIRK_RELAID)
            return fail_null(err, "tensor %s is fused or split differently in the original model", tensor->name);
        const int kept = (int)(strlen(tensor->name) - strlen(quirk->suffix));
        const char *other = arena_printf(arena, err, "%.*s%s", kept, tensor->name, quirk->other);
        if (!other || quirk->kind == QUIRK_RENAMED)
            return other;
        if (!is_available(model, other))
            return fail_null(err, "mistral.rs did not save tensor %s; -o base= can supply it", other);
    }
    return tensor->name;
}

/* mistral.rs saves Pixtral's table of rotations, which transformers computes from the config. */
static bool is_rope_table(const Tensor *tensor)
{
    return !fnmatch("*.patch_positional_embedding.@(cos|sin)", tensor->name, FNM_EXTMATCH);
}

static bool add_tensor(const Model *model, const Tensor *tensor, Checkpoint *checkpoint, Error *err)
{
    if (experts_is_stack(tensor))
        return experts_add(model, tensor->name, tensor, checkpoint, err);
    if (tied_head_embedding(model, tensor) || is_rope_table(tensor))
        return true;
    return checkpoint_add(checkpoint, original_name(model, tensor, checkpoint->arena, err), tensor, err);
}

bool uqff_translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (!add_tensor(model, tensor, checkpoint, err))
            return false;
    }
    if (architecture_of(model->config)->uqff.is_compared)
        return true;
    return fail_as(err, ERROR_UNSUPPORTED,
                   "mistral.rs drops, renames or splits tensors of some models, and model type \"%s\" was never "
                   "compared with its original",
                   model_type_of(model->config));
}
