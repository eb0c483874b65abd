/* All that qfs knows of each Hugging Face model type. */
#pragma once

#include "architectures/gguf/mapping.h"
#include "architectures/mlx.h"
#include "base/json.h"

enum { EXPERT_PROJECTIONS = 3 }; /* gate, up, down */

/* What transformers makes of tensors named X.experts.N.PROJECTION.weight. The peer suite checks each row against it. */
typedef enum {
    EXPERTS_UNKNOWN,
    EXPERTS_SEPARATE,          /* it has a module for each */
    EXPERTS_JOINED_AS_LLAMA,   /* it fuses them on loading, if they are gate_proj, up_proj and down_proj */
    EXPERTS_JOINED_AS_MIXTRAL, /* it fuses them on loading, if they are w1, w3 and w2 */
    EXPERTS_FUSED,             /* it loads only X.experts.gate_up_proj and down_proj, as checkpoint/linear.c has them */
    EXPERTS_FUSED_OTHERWISE,   /* it loads them fused, but transposed, interleaved or under other names */
} ExpertForm;

/* What a model's layers are if they have GPT-2's names, such as c_attn and c_proj. */
typedef enum {
    GPT2_LAYERS_UNKNOWN,
    GPT2_LAYERS_CONV1D, /* their weights are [in, out] */
    GPT2_LAYERS_LINEAR,
} Gpt2Layers;

/* A way in which mistral.rs departs from the original, for the tensors whose names end in `suffix`. */
typedef struct {
    enum {
        QUIRK_RENAMED, /* the original has `other` in its place */
        QUIRK_RELAID,  /* the original has these weights fused or split otherwise */
        QUIRK_NEEDS,   /* the original also has `other` in its place, which mistral.rs may drop */
    } kind;
    const char *suffix, *other;
} UqffQuirk;

/* A module of a block, and the axis of its weight that has the hidden size. */
typedef struct {
    const char *name;
    enum { WRITES_HIDDEN, READS_HIDDEN } axis;
} BlockModule;

enum { MAX_QUIRKS = 4, MAX_GGUF_MAPPINGS = 2 };

typedef struct {
    bool is_compared; /* the peer suite has mistral.rs write one model, and compares it with the original */
    /* The order in which UQFF 0.x numbers the layers of a block, and then those of each expert. Each list is optional,
     * and ends with an empty module. */
    const BlockModule *numbered, *numbered_expert;
    UqffQuirk quirks[MAX_QUIRKS]; /* the last is empty */
} UqffFacts;

/* How ExLlama's converters depart from the original. */
typedef struct {
    bool splits_qkv, splits_gate_up;                       /* into Llama's projections */
    bool is_restructured_by_exl2, is_restructured_by_exl3; /* in ways that qfs does not undo */
    const char *divided_modules;                           /* a pattern for those that EXL3 stores divided by 128 */
} ExllamaFacts;

typedef struct {
    const char *model_type;
    bool ties_head_by_default;
    /* Its number of layers counts attention and MLP apart, or counts the passes through shared blocks. */
    bool counts_other_than_blocks;
    Gpt2Layers gpt2_layers;
    ExpertForm experts;
    bool has_experts_with_inputs_first; /* its fused experts are [experts, in, out] */
    bool has_known_stacks;              /* MLX and mistral.rs stack its experts under the original's names */
    const MlxMapping *mlx;              /* NULL unless the sweep compares what MLX writes with the original */
    UqffFacts uqff;
    ExllamaFacts exllama;
    bool is_compared_in_onnx; /* the peer suite exports one model with torch.onnx, and compares its outputs */
    const GgufMapping *onnx_genai;
    const GgufMapping *gguf[MAX_GGUF_MAPPINGS];
} Architecture;

extern const Architecture architectures[];
extern const size_t architecture_count;

/* Gives a config's "model_type", or "". */
const char *model_type_of(const json_t *config);
/* For a model type that is unknown or not given, this gives an empty row. */
const Architecture *architecture_of(const json_t *config);
/* Whether a config names a model class that comes with the model, and not from transformers. */
bool has_own_model_code(const json_t *config);
/* Gives the form of the model's experts, or if that is unknown, the form of its language model's. */
ExpertForm expert_form_of(const json_t *config);
/* Gives the EXPERT_PROJECTIONS names that transformers joins, or NULL. */
const char *const *expert_projections(ExpertForm form);
