#include "lib/jobs/roles.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "architectures/module_names.h"
#include "base/arith.h"
#include "base/text.h"

/* The first row that matches the end of a module's name decides. Each has the names of transformers, diffusers and
 * GGUF. */
// clang-format off
static const struct {
    const char *role, *modules;
} roles[] = {
    {"norm", "*[Nn]orm*|ln_[0-9f]|ln[0-9]"},
    {"router", "ffn_gate_inp*|router*|mlp.gate|block_sparse_moe.gate|shared_expert_gate"},
    {"shared experts", "*_shexp|shared_expert?(s).*"},
    {"experts", "*_exps|experts.*"},
    {"embedding", "token_embd|" TOKEN_EMBEDDING_NAMES},
    {"head", "lm_head|embed_out"},
    {"qkv", "qkv?(_proj)|attn_qkv|c_attn|query_key_value|wqkv|to_qkv"},
    {"q", "q?(_[ab])?(_proj)|attn_q?(_[ab])|query|to_q|wq"},
    {"k", "k?(_proj)|attn_k|key|to_k|wk"},
    {"v", "v?(_proj)|attn_v|value|to_v|wv"},
    {"o", "o?(ut)_proj|attn_output|attn.c_proj|attention.?(output.)dense|to_out.0|attention.wo|*Attention.o"},
    {"gate and up", "gate_up_proj"},
    {"gate", "gate_proj|ffn_gate|w1|wi_0"},
    {"up", "up_proj|ffn_up|c_fc|fc1|w3|wi?(_1)|dense_h_to_4h|intermediate.dense"},
    {"down", "down_proj|ffn_down|mlp.c_proj|fc2|w2|wo|dense_4h_to_h|output.dense"},
};
// clang-format on

/* A module with a name this long is not matched against the patterns. */
enum { MODULE_NAME_LIMIT = 200 };

/* Gives the end of the first word that is a number, or NULL. */
static const char *end_of_layer(const char *name)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        const char *word = dot + 1;
        const size_t digits = strspn(word, "0123456789");
        if (digits && word[digits] == '.')
            return word + digits;
    }
    return NULL;
}

const char *layer_of(const char *name, Arena *arena, Error *err)
{
    const char *end = end_of_layer(name);
    return end ? arena_printf(arena, err, "%.*s", (int)(end - name), name) : "other";
}

/* Tries the patterns on the module's whole name, and on each ending of it that follows a dot or a slash. */
static bool is_any_of(const char *modules, const char *module)
{
    char pattern[128];
    snprintf(pattern, sizeof pattern, "@(%s)", modules);
    const char *ending = module;
    while (fnmatch(pattern, ending, FNM_EXTMATCH) != 0) {
        const char *separator = strpbrk(ending, "./");
        if (!separator)
            return false;
        ending = separator + 1;
    }
    return true;
}

const char *role_of(const char *name, Arena *arena, Error *err)
{
    if (text_ends_with(name, "bias"))
        return "bias";
    if (!strcmp(name, "output.weight"))
        return "head";
    const char *layer_end = end_of_layer(name);
    const char *rest = layer_end ? layer_end + 1 : name;
    const char *module = text_without_suffix(arena, rest, text_ends_with(rest, ".weight") ? ".weight" : "", err);
    if (!module || strlen(module) >= MODULE_NAME_LIMIT)
        return module;
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (is_any_of(roles[i].modules, module))
            return roles[i].role;
    }
    return module;
}
