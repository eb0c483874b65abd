/* How MLX holds a model type, as data. MLX keeps the original's config and most of its tensors, so a mapping lists only
 * what differs. Stacked experts need no rule if the registry says `has_known_stacks`. */
#pragma once

#include "architectures/gguf/dialect.h"

enum { MAX_REWRITE_OPERANDS = 2, MAX_REWRITE_LISTS = 3 };

/* One tensor of the original, made from tensors of one module. Names are the ends of whole names, from a dot on. Lists
 * end with an empty one. */
typedef struct {
    const char *stored[MAX_REWRITE_OPERANDS]; /* the formula calls these `a` and `b` */
    const char *name;    /* NULL keeps the first stored name; a % stands for each index of the first axis */
    const char *formula; /* NULL is `a` */
    unsigned rank;       /* that the stored tensors must have */
} Rewrite;

/* A type of language model that a multimodal one may hold. Lists end with an empty one. */
typedef struct {
    const char *model_type;
    const char *class_name; /* for the language model alone; NULL if transformers has none */
} TextModel;

typedef struct {
    const Rewrite *rewrites[MAX_REWRITE_LISTS];

    /* The other fields are for multimodal types. A renaming replaces the start of a name, and the first that fits is
     * used. */
    const TextModel *text_models; /* the first is assumed if the config names none */
    const Renaming *text_names;   /* if mlx-lm dropped the towers */
    const Renaming *whole_names;  /* if mlx-vlm kept them; NULL if that was never compared with an original */
} MlxMapping;

extern const MlxMapping mlx_as_is, gemma3_in_mlx, gemma3n_in_mlx, gemma4_in_mlx, gemma4_text_in_mlx, gpt_oss_in_mlx,
    granitemoe_in_mlx, latent_attention_in_mlx, lfm2_in_mlx, lfm2_moe_in_mlx, mamba_in_mlx, mistral3_in_mlx,
    nemotron_h_in_mlx, qwen2_vl_in_mlx, qwen3_5_in_mlx, qwen3_5_moe_in_mlx, qwen3_next_in_mlx, qwen3_vl_in_mlx;
