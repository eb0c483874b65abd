engine_sources += files(
  'diffusion_names.c', 'mlx.c', 'module_names.c', 'onnx_genai.c', 'registry.c',
  'gguf/common.c', 'gguf/deepseek.c', 'gguf/deepseek4.c', 'gguf/encoders.c', 'gguf/experts.c', 'gguf/gemma.c',
  'gguf/gpt.c', 'gguf/hybrid.c', 'gguf/inkling.c', 'gguf/llama.c', 'gguf/ollama.c', 'gguf/qwen.c', 'gguf/vision.c',
)
