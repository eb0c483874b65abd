#include "architectures/module_names.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

bool module_has_embedding_name(const char *module)
{
    const char *leaf = text_after_last(module, '.');
    /* A patch embedding is a convolution, or in SigLIP 2 a linear layer. */
    if (strstr(leaf, "patch_embed"))
        return false;
    return !fnmatch("*@(" TOKEN_EMBEDDING_NAMES "|embedding|embed_positions|wpe)", leaf, FNM_EXTMATCH);
}

bool module_has_gpt2_name(const char *module)
{
    return !fnmatch("@(" GPT2_LAYER_NAMES ")", text_after_last(module, '.'), FNM_EXTMATCH | FNM_CASEFOLD);
}
