/* How the model builder of onnxruntime-genai holds a model type, in the rules that GGUF's mappings use. The sizes come
 * from the original's config. checkpoint/onnx_genai.c names the final norm `model.norm`, and settles the head. */
#pragma once

#include "architectures/gguf/mapping.h"

extern const GgufMapping llama_in_genai, mistral_in_genai, phi3_in_genai, qwen2_in_genai, qwen3_in_genai;
