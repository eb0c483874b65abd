/* mistral.rs can save a model that it loaded from a GGUF, with rows that are not in the original's order. */
#include "formats/layouts/uqff/uqff.h"

/* A model made from a GGUF has these settings in its config if it keeps llama.cpp's order. */
static const struct {
    const char *key, *value, *what;
} gguf_orders[] = {
    {"_mistralrs_qk_rope_layout", "adjacent", "query and key rows"},
    {"_mistralrs_gdn_v_head_layout", "tiled", "linear-attention value heads"},
};

bool uqff_check_for_gguf_order(Model *model, Error *err)
{
    const json_t *text_config = json_member(model->config, "text_config");
    for (size_t i = 0; i < COUNT_OF(gguf_orders); i++) {
        if (!json_string_is(json_member(model->config, gguf_orders[i].key), gguf_orders[i].value) &&
            !json_string_is(json_member(text_config, gguf_orders[i].key), gguf_orders[i].value))
            continue;
        if (!model_warn_and_withhold(model, err, "gguf_order",
                                     "the model was made from a GGUF, and its %s are in llama.cpp's order",
                                     gguf_orders[i].what))
            return false;
    }
    return true;
}
