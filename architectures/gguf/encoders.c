/* BERT and its kin, and T5. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
static const Setting bert_settings[] = {
    {"num_hidden_layers", "layers"},
    {"max_position_embeddings", "context"},
    {"hidden_size", "hidden"},
    {"intermediate_size", "mlp"},
    {"num_attention_heads", "heads"},
    {"layer_norm_eps", EPSILON},
    {"hidden_act", "'gelu'"},
    {"type_vocab_size", "count(tokenizer.ggml.token_type_count, dim(token_types.weight, 0))"},
    NEED("!flag(attention.causal, false)", "false in an encoder"),
    {0},
};

static const TensorRule token_rules[] = {
    {"word_embeddings", "token_embd[vocabulary, hidden]"},
    {"token_type_embeddings", "token_types[type_vocab_size, hidden]"},
    {0},
};

static const TensorRule position_rules[] = {
    {"position_embeddings", "pad(position_embd[context, hidden], max_position_embeddings - context)"},
    {"LayerNorm", "token_embd_norm[hidden]", "true"},
    {0},
};

static const TensorRule bert_layer_rules[] = {
    {"attention.self.query", "attn_q[hidden, hidden]", "true"},
    {"attention.self.key", "attn_k[hidden, hidden]", "true"},
    {"attention.self.value", "attn_v[hidden, hidden]", "true"},
    {"attention.output.dense", "attn_output[hidden, hidden]", "true"},
    {"attention.output.LayerNorm", "attn_output_norm[hidden]", "true"},
    {"intermediate.dense", "ffn_up[mlp, hidden]", "true"},
    {"output.dense", "ffn_down[hidden, mlp]", "true"},
    {"output.LayerNorm", "layer_output_norm[hidden]", "true"},
    {0},
};

static const Scope in_bert = {.stored_prefix = "blk.", .prefix = "encoder.layer.", .count = "layers"};

/* A classifier's labels can be ignored: its tensors are left over, and that already prevents a checkpoint. */
#define BERT .sections = {{&at_top, "embeddings.", token_rules}, {&at_top, "embeddings.", position_rules}, \
    {&in_bert, "", bert_layer_rules}}, .ignored = "classifier.output_labels", .rope = ROPE_NONE

/* Positions count from past the padding token, and the converter cuts off the rows before. */
static const Setting roberta_settings[] = {
    {"pad_token_id", "whole(tokenizer.ggml.padding_token_id, 1)"},
    {"max_position_embeddings", "context + pad_token_id + 1"},
    {0},
};
#define VOCABULARY_IS(kind) "text(tokenizer.ggml.model, none) == '" kind "' && base(model_type, none) != 'bert'"

const GgufMapping bert_in_gguf = {"bert", "BertModel", .settings = {bert_settings}, BERT};
const GgufMapping roberta_in_gguf = {
    "bert", "RobertaModel", VOCABULARY_IS("gpt2"), 1, .settings = {bert_settings, roberta_settings}, BERT};
const GgufMapping xlm_roberta_in_gguf = {
    "bert", "XLMRobertaModel", VOCABULARY_IS("t5"), 1, .settings = {bert_settings, roberta_settings}, BERT};

const GgufMapping nomic_bert_in_gguf = {
    "nomic-bert", "NomicBertModel",
    .settings = {bert_settings,
                 SETTINGS(SILU, {"head_dim", "head"}, {"pad_token_id", "pad_token_id || 0"},
                          NEED("head == value_head", "one width for keys and values"))},
    .sections = {{&at_top, "embeddings.", token_rules},
                 {&at_top, "", RULES({"emb_ln", "token_embd_norm[hidden]", "true"})},
                 {&(const Scope){"blk.", "encoder.layers.", "layers"}, "", RULES(
                     {"attn.Wqkv", "attn_qkv[3 * query, hidden]"},
                     {"attn.out_proj", "attn_output[hidden, query]"},
                     {"norm1", "attn_output_norm[hidden]", "true"},
                     {"mlp.fc11", "ffn_up[mlp, hidden]"},
                     {"mlp.fc12", "ffn_gate[mlp, hidden]"},
                     {"mlp.fc2", "ffn_down[hidden, mlp]"},
                     {"norm2", "layer_output_norm[hidden]", "true"})}},
    .lost = "max_position_embeddings"};

/* T5. In UMT5 every layer has position biases of its own. */

static const Setting t5_definitions[] = {
    {"layer_prefix", "'enc.blk.'"},
    {"has_decoder", "gguf_name == 't5'"},
    {"decoder_layers", "has_decoder ? count(decoder_block_count, layers) : 0"},
    {"is_gated", "has(/enc.blk.0.ffn_gate.weight)"},
    {0},
};

static const Setting t5_settings[] = {
    {"num_layers", "layers"},
    {"num_decoder_layers", "decoder_layers || none"},
    {"n_positions", "context"},
    {"d_model", "hidden"},
    {"d_ff", "mlp"},
    {"num_heads", "heads"},
    {"d_kv", "head"},
    NEED("head == value_head", "one width for keys and values"),
    {"layer_norm_epsilon", "real(attention.layer_norm_rms_epsilon, " EPSILON ")"},
    {"relative_attention_num_buckets", "count(attention.relative_buckets_count)"},
    {"relative_attention_max_distance", "128"},
    {"feed_forward_proj", "is_gated ? 'gated-gelu' : 'relu'"},
    {"decoder_start_token_id", "whole(decoder_start_token_id, 0)"},
    /* Only the first T5 has no gate. It ties its head, though a file may hold a copy. transformers 4 scales the
     * decoder if the head is tied, where version 5 has a key for that. */
    {"tie_word_embeddings", "base(scale_decoder_outputs, base(tie_word_embeddings, !has(output.weight) || !is_gated))"},
    {"", "doubt(!has_base && !is_gated && has(output.weight), 'the head is taken to be tied, and so the decoder to be"
         " scaled, as in the first T5; -o base=PATH supplies the true setting')"},
    {0},
};

static const TensorRule self_attention_rules[] = {
    {"SelfAttention.q", "attn_q[query, hidden]"},
    {"SelfAttention.k", "attn_k[query, hidden]"},
    {"SelfAttention.v", "attn_v[query, hidden]"},
    {"SelfAttention.o", "attn_o[hidden, query]"},
    {"SelfAttention.relative_attention_bias",
     "layer == 0 || model_type == 'umt5' ? attn_rel_b[relative_attention_num_buckets, heads] : none"},
    {"layer_norm", "attn_norm[hidden]"},
    {0},
};

static const TensorRule cross_attention_rules[] = {
    {"EncDecAttention.q", "cross_attn_q[query, hidden]"},
    {"EncDecAttention.k", "cross_attn_k[query, hidden]"},
    {"EncDecAttention.v", "cross_attn_v[query, hidden]"},
    {"EncDecAttention.o", "cross_attn_o[hidden, query]"},
    {"layer_norm", "cross_attn_norm[hidden]"},
    /* The first checkpoints have a position bias here too. Nothing reads it, so it is dropped. */
    {"", "has(cross_attn_rel_b.weight) ? cross_attn_rel_b[relative_attention_num_buckets, heads] : none"},
    {0},
};

static const TensorRule t5_mlp_rules[] = {
    {"DenseReluDense.wi", "is_gated ? none : ffn_up[mlp, hidden]"},
    {"DenseReluDense.wi_0", "is_gated ? ffn_gate[mlp, hidden] : none"},
    {"DenseReluDense.wi_1", "is_gated ? ffn_up[mlp, hidden] : none"},
    {"DenseReluDense.wo", "ffn_down[hidden, mlp]"},
    {"layer_norm", "ffn_norm[hidden]"},
    {0},
};

static const TensorRule t5_outer_rules[] = {
    {"shared", "token_embd[vocabulary, hidden]"},
    {"encoder.final_layer_norm", "enc.output_norm[hidden]"},
    {"decoder.final_layer_norm", "has_decoder ? dec.output_norm[hidden] : none"},
    {"lm_head", "has(output.weight) ? output[vocabulary, hidden]"
                " : has_decoder && !tie_word_embeddings ? token_embd[vocabulary, hidden] : none"},
    {0},
};

static const Scope in_encoder = {.stored_prefix = "enc.blk.", .prefix = "encoder.block.", .count = "layers"};
static const Scope in_decoder = {.stored_prefix = "dec.blk.", .prefix = "decoder.block.", .count = "decoder_layers"};

#define T5 .definitions = {t5_definitions}, .settings = {t5_settings}, \
    .sections = {{&at_top, "", t5_outer_rules}, \
                 {&in_encoder, "layer.0.", self_attention_rules}, {&in_encoder, "layer.1.", t5_mlp_rules}, \
                 {&in_decoder, "layer.0.", self_attention_rules}, {&in_decoder, "layer.1.", cross_attention_rules}, \
                 {&in_decoder, "layer.2.", t5_mlp_rules}}, \
    .ignored = "attention.layer_norm_epsilon decoder_block_count", \
    .lost = "feed_forward_proj relative_attention_max_distance scale_decoder_outputs", \
    .rope = ROPE_NONE
#define IS_UMT5 "has(enc.blk.1.attn_rel_b.weight)", 1

const GgufMapping t5_in_gguf = {"t5", "T5ForConditionalGeneration", T5};
const GgufMapping t5_in_gguf_as_encoder = {"t5encoder", "T5EncoderModel", T5};
const GgufMapping umt5_in_gguf = {"t5", "UMT5ForConditionalGeneration", IS_UMT5, T5};
const GgufMapping umt5_in_gguf_as_encoder = {"t5encoder", "UMT5EncoderModel", IS_UMT5, T5};
// clang-format on
