/* The terms in which the registry says how llama.cpp holds a model type, and the rules that several types share. */
#pragma once

#include <stdbool.h>

/* The lengths that an axis can have, all of which follow from the config. */
typedef enum {
    AXIS_NONE,
    AXIS_HIDDEN,
    AXIS_VOCABULARY,
    AXIS_HEAD,
    AXIS_QUERY,
    AXIS_KEY,
    AXIS_QUERY_KEY_VALUE,
    AXIS_MLP,
    AXIS_GATE_UP,
    AXIS_EXPERTS,
    AXIS_EXPERT_MLP,
    AXIS_COUNT,
} Axis;

typedef struct {
    const char *gguf_name, *name; /* after the layer's prefix */
    Axis rows, columns;
    const char *after_expert;  /* set for stacked experts: each is named `name`, its number, then this */
    const char *config_switch; /* set for optional tensors: says whether the model has them */
} TensorRule;

typedef enum {
    SETTING_COUNT,
    SETTING_COUNT_OR_NULL, /* 0 or absent is null */
    SETTING_EXPERT_WIDTH,  /* a count; if absent, the MLP's width over num_experts_per_tok, which must come first */
    SETTING_REAL,
    SETTING_REAL_OR_NULL,
} SettingKind;

typedef struct {
    const char *gguf_key; /* after the architecture's name */
    const char *name;
    SettingKind kind;
    double fallback; /* llama.cpp's; 0 if there is none */
} Setting;

enum { MAX_RULE_GROUPS = 6, MAX_SETTINGS = 5 };

typedef struct {
    const char *gguf_name;
    const char *needs_key; /* it applies only where this setting is positive */
    int precedence;        /* decides between those of one name that all apply */
    const char *class_name;
    const char *constants;                        /* JSON for the config */
    Setting settings[MAX_SETTINGS];               /* besides the common ones; the last is empty */
    const TensorRule *per_layer[MAX_RULE_GROUPS]; /* the last is NULL, and each ends with an empty rule */
    bool has_interleaved_heads;                   /* the converter interleaved the halves of each q and k head */
    bool has_norms_plus_one;
    bool has_long_rope; /* partial rotation and long and short factors, in place of other scaling */
    /* Gemma scales queries by the head's width, but by hidden_size / heads in the model with this many layers. */
    int layers_of_wide_gemma;
} GgufMapping;

extern const TensorRule gguf_attention[], gguf_mlp[], gguf_norms[], gguf_gemma_norms[], gguf_head_norms[],
    gguf_llama_biases[], gguf_qwen2_biases[], gguf_mixtral_experts[], gguf_qwen_experts[], gguf_phi3_projections[];
