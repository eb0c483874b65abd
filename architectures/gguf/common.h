/* What the mappings of several model types share. */
#pragma once

#include <stddef.h>

#include "architectures/gguf/mapping.h"
#include "architectures/layouts.h"

#define SETTINGS(...) ((const Setting[]){__VA_ARGS__, {0}})
#define RULES(...) ((const TensorRule[]){__VA_ARGS__, {0}})
// clang-format off
#define PARAMETER(name, formula) {name, formula, .is_parameter = true}
#define NEED(condition, expected) {"", "need(" condition ", '" expected "')"}

#define WINDOW "attention.sliding_window"
#define SILU {"hidden_act", "'silu'"}
#define RMS_EPSILON "real(attention.layer_norm_rms_epsilon)"
#define EPSILON "real(attention.layer_norm_epsilon)"
#define ATTENTION_BIAS {"attention_bias", "any(has(attn_q.bias))"}
#define SLIDING_LAYERS {"layer_types", "each(is_sliding ? 'sliding_attention' : 'full_attention')"}
#define GATE_STACK "ffn_gate_exps.weight[experts, expert_mlp, hidden]"
#define UP_STACK "ffn_up_exps.weight[experts, expert_mlp, hidden]"
#define EXPERTS_USED {"num_experts_per_tok", "count(expert_used_count)"}
#define EXPERT_SCALE "number(expert_weights_scale, 0.0) || 1.0"
#define SIGMOID NEED("gates == 0 || gates == 2", "2, the sigmoid")
#define ALWAYS_NORMALIZED NEED("flag(expert_weights_norm, true)", "true: transformers always normalizes these weights")
#define SPARSE_LAYERS {"mlp_layer_types", "each(is_sparse ? 'sparse' : 'dense')"}

#define NUMBERED_EXPERTS {"experts.%.gate_proj", "ffn_gate_exps[experts, expert_mlp, hidden]"}, \
    {"experts.%.up_proj", "ffn_up_exps[experts, expert_mlp, hidden]"}, \
    {"experts.%.down_proj", "ffn_down_exps[experts, hidden, expert_mlp]"}
#define FUSED_EXPERTS \
    PARAMETER("experts.gate_up_proj", GATE_THEN_UP(GATE_STACK, UP_STACK)), \
    PARAMETER("experts.down_proj", "ffn_down_exps.weight[experts, hidden, expert_mlp]")

/* These macros are sections. DECODER has all of a decoder's tensors but those of its layers. */
#define HEAD {&at_top, "", head_rules}
#define DECODER {&in_model, "", embedding_rules}, {&in_model, "", final_norm_rules}, HEAD
#define ATTENTION {&in_layers, "self_attn.", qkv_rules}, {&in_layers, "self_attn.", output_rules}
#define HEAD_NORMS {&in_layers, "self_attn.", head_norm_rules}
#define NORMS {&in_layers, "", norm_rules}
#define MLP {&in_layers, "mlp.", mlp_rules}
// clang-format on

extern const Scope at_top, in_model, in_layers, in_bare_layers;

/* The first list has the sizes of a decoder, and the second has Llama's norm and activation. */
extern const Setting decoder_settings[], llama_settings[];
/* The heads of the indexer that picks the keys in sparse attention. */
extern const Setting indexer_settings[];

extern const TensorRule embedding_rules[], final_norm_rules[], head_rules[], qkv_rules[], output_rules[],
    head_norm_rules[], wide_head_norm_rules[], norm_rules[], post_attention_norm_rules[], mlp_rules[], expert_rules[],
    mixtral_expert_rules[], fused_expert_rules[], transposed_expert_rules[], shared_expert_rules[], router_bias_rules[];
