/* Every mapping, by its file. The registry says which model type each gives. */
#pragma once

#include "architectures/gguf/mapping.h"

/* llama.c */
extern const GgufMapping llama_in_gguf, mistral_in_gguf, mixtral_in_gguf, ministral3_in_gguf, smollm3_in_gguf,
    llama4_text_in_gguf, phi3_in_gguf, olmo2_in_gguf, olmo3_in_gguf, olmoe_in_gguf, minimax_m2_in_gguf, cohere_in_gguf,
    cohere2_in_gguf, gpt_oss_in_gguf, seed_oss_in_gguf, hunyuan_v1_dense_in_gguf, exaone4_in_gguf;

/* experts.c */
extern const GgufMapping afmoe_in_gguf, hy_v3_in_gguf, ernie4_5_moe_in_gguf, laguna_in_gguf, minimax_m3_vl_text_in_gguf;

/* qwen.c */
extern const GgufMapping qwen2_in_gguf, qwen2_moe_in_gguf, qwen3_in_gguf, qwen3_moe_in_gguf, qwen3_next_in_gguf,
    qwen3_5_text_in_gguf, qwen3_5_moe_text_in_gguf, qwen4_exp_text_in_gguf;

/* gemma.c */
extern const GgufMapping gemma_in_gguf, gemma2_in_gguf, gemma3_text_in_gguf, gemma3_text_in_gguf_for_embeddings,
    gemma3n_text_in_gguf, gemma4_text_in_gguf;

/* deepseek.c */
extern const GgufMapping deepseek_v2_in_gguf, deepseek_v3_in_gguf, deepseek_v32_in_gguf, glm_moe_dsa_in_gguf,
    mistral4_in_gguf, kimi_linear_in_gguf, glm4_in_gguf, glm4_moe_in_gguf;

/* deepseek4.c */
extern const GgufMapping deepseek_v4_in_gguf;

/* inkling.c */
extern const GgufMapping inkling2_text_in_gguf;

/* hybrid.c */
extern const GgufMapping mamba2_in_gguf, nemotron_h_in_gguf, granite_in_gguf, granitemoe_in_gguf,
    granitemoeshared_in_gguf, granitemoehybrid_in_gguf, lfm2_in_gguf, lfm2_moe_in_gguf, lfm3_in_gguf;

/* gpt.c */
extern const GgufMapping gpt2_in_gguf, falcon_in_gguf, phi_in_gguf, starcoder2_in_gguf;

/* encoders.c */
extern const GgufMapping bert_in_gguf, roberta_in_gguf, xlm_roberta_in_gguf, nomic_bert_in_gguf, t5_in_gguf,
    t5_in_gguf_as_encoder, umt5_in_gguf, umt5_in_gguf_as_encoder;

/* vision.c */
extern const GgufMapping gemma3_in_gguf, qwen2_vl_in_gguf, qwen2_5_vl_in_gguf, qwen3_vl_in_gguf, qwen3_vl_moe_in_gguf,
    qwen3_5_in_gguf, qwen3_5_moe_in_gguf, gemma4_in_gguf, gemma4_in_gguf_with_audio;
