/* usage: llama_logits MODEL.gguf VOCABULARY_SIZE TOKEN...
 * Writes the f32 logits that llama.cpp gives after each token. Its own tools take text, so they need a vocabulary. */
#include <gguf.h>
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

/* A file without a vocabulary need not state its size, so that is given as an override. */
static struct llama_model *load_model(const char *path, int vocabulary_size)
{
    const struct gguf_context *file = gguf_init_from_file(path, (struct gguf_init_params){.no_alloc = true});
    if (!file)
        return NULL;
    const char *architecture = gguf_get_val_str(file, gguf_find_key(file, "general.architecture"));
    struct llama_model_kv_override overrides[2] = {{.tag = LLAMA_KV_OVERRIDE_TYPE_INT, .val_i64 = vocabulary_size}};
    snprintf(overrides[0].key, sizeof overrides[0].key, "%s.vocab_size", architecture);
    struct llama_model_params settings = llama_model_default_params();
    settings.kv_overrides = overrides;
    return llama_model_load_from_file(path, settings);
}

/* The default cache and flash attention would round to f16. */
static struct llama_context *create_context(struct llama_model *model)
{
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = 256;
    settings.n_threads = 1;
    settings.n_threads_batch = 1;
    settings.type_k = GGML_TYPE_F32;
    settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    return llama_init_from_model(model, settings);
}

int main(int argc, char **argv)
{
    const int vocabulary_size = atoi(argv[2]), count = argc - 3;
    llama_backend_init();
    struct llama_model *model = load_model(argv[1], vocabulary_size);
    if (!model)
        return 1;
    struct llama_context *context = create_context(model);
    if (!context)
        return 1;
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = atoi(argv[3 + i]);
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    if (llama_decode(context, batch))
        return 1;
    fwrite(llama_get_logits(context), sizeof(float) * vocabulary_size, count, stdout);
    return 0;
}
