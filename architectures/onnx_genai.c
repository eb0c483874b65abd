#include "architectures/onnx_genai.h"

#include "architectures/gguf/common.h"

// clang-format off
static const Setting sizes[] = {
    {"layers", "base(num_hidden_layers, none)"},
    {"vocabulary", "base(vocab_size, none)"},
    {"hidden", "base(hidden_size, none)"},
    {"mlp", "base(intermediate_size, none)"},
    {"heads", "base(num_attention_heads, none)"},
    {"key_heads", "base(num_key_value_heads, heads)"},
    {"head", "base(head_dim, hidden / heads)"},
    /* The builder joins the three projections unless an option, or their quantization, keeps them apart. */
    {"is_joined", "has(attn.qkv_proj.weight)"},
    {"qkv", "attn.qkv_proj[query + 2 * key, hidden]"},
    {"q", "is_joined ? rows(qkv, 0, query) : attn.q_proj[query, hidden]"},
    {"k", "is_joined ? rows(qkv, query, key) : attn.k_proj[key, hidden]"},
    {"v", "is_joined ? rows(qkv, query + key, key) : attn.v_proj[key, hidden]"},
    {0},
};

static const Scope in_genai_model = {.stored_prefix = "model.", .prefix = "model."};
static const Scope in_genai_layers = {.stored_prefix = "model.layers.", .prefix = "model.layers.", .count = "layers"};

static const TensorRule outer_rules[] = {
    {"embed_tokens", "embed_tokens[vocabulary, hidden]"},
    {"norm", "norm[hidden]"},
    {0},
};
static const TensorRule layer_rules[] = {
    {"input_layernorm", "input_layernorm[hidden]"},
    {"post_attention_layernorm", "post_attention_layernorm[hidden]"},
    {"self_attn.o_proj", "attn.o_proj[hidden, query]", "output_bias"},
    {"mlp.down_proj", "mlp.down_proj[hidden, mlp]", "mlp_bias"},
    {0},
};
static const TensorRule separate_projections[] = {
    {"self_attn.q_proj", "q", "qkv_bias"},
    {"self_attn.k_proj", "k", "qkv_bias"},
    {"self_attn.v_proj", "v", "qkv_bias"},
    {"mlp.gate_proj", "mlp.gate_proj[mlp, hidden]", "mlp_bias"},
    {"mlp.up_proj", "mlp.up_proj[mlp, hidden]", "mlp_bias"},
    {0},
};

#define GENAI_DECODER {&in_genai_model, "", outer_rules}, {&in_genai_layers, "", layer_rules}, \
    {&at_top, "", RULES({"lm_head", "has_head ? lm_head[vocabulary, hidden] : none"})}
#define GENAI_LLAMA GENAI_DECODER, {&in_genai_layers, "", separate_projections}
#define CONFIGURED(key) {#key, "base(" #key ", false)"}

const GgufMapping llama_in_genai = {
    .definitions = {sizes, SETTINGS(CONFIGURED(attention_bias), CONFIGURED(mlp_bias))},
    .sections = {GENAI_LLAMA}};

const GgufMapping mistral_in_genai = {.definitions = {sizes}, .sections = {GENAI_LLAMA}};

const GgufMapping qwen2_in_genai = {.definitions = {sizes, SETTINGS({"qkv_bias", "true"})}, .sections = {GENAI_LLAMA}};

const GgufMapping qwen3_in_genai = {
    .definitions = {sizes, SETTINGS(CONFIGURED(attention_bias), {"head", "base(head_dim, 128)"})},
    .sections = {GENAI_LLAMA, {&in_genai_layers, "self_attn.", RULES(
        {"q_norm", "attn.q_norm.layernorm[head]"},
        {"k_norm", "attn.k_norm.layernorm[head]"})}}};

const GgufMapping phi3_in_genai = {
    .definitions = {sizes},
    .sections = {GENAI_DECODER, {&in_genai_layers, "", RULES(
        {"self_attn.qkv_proj", "is_joined ? qkv : join(0, q, k, v)"},
        {"mlp.gate_up_proj", "join(0, mlp.gate_proj[mlp, hidden], mlp.up_proj[mlp, hidden])"})}}};
// clang-format on
