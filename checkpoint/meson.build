engine_sources += files(
  'blocks.c', 'checkpoint.c', 'experts.c', 'linear.c', 'plan.c', 'side_files.c', 'tied_head.c', 'uqff.c',
  'adapters/merge_target.c', 'adapters/peft_blocks.c', 'adapters/peft_saved.c', 'adapters/tie.c',
  'adapters/adapter.c', 'adapters/gguf_lora.c', 'adapters/install.c', 'adapters/merge.c', 'adapters/mlx_lora.c',
  'adapters/pattern.c', 'adapters/peft.c', 'adapters/peft_config.c', 'adapters/peft_experts.c',
  'adapters/peft_targets.c', 'adapters/unsloth.c',
  'adapters/image_keys.c', 'adapters/image_lora.c', 'adapters/image_methods.c', 'adapters/image_target.c',
  'gguf/config.c', 'gguf/dialects.c', 'gguf/evaluator.c', 'gguf/formula.c', 'gguf/formula_settings.c',
  'gguf/formula_tensors.c', 'gguf/formula_value.c', 'gguf/gguf.c', 'gguf/rope.c', 'gguf/rules.c', 'gguf/settings.c',
  'gguf/formula_integers.c', 'gguf/rotation.c', 'gguf/stored.c', 'gguf/translation.c',
  'gguf/tokenizer/pretokenizers.c', 'gguf/tokenizer/steps.c', 'gguf/tokenizer/stops.c', 'gguf/tokenizer/tokenizer.c',
  'gguf/tokenizer/tokens.c', 'gguf/tokenizer/vocabulary.c', 'gguf/tokenizer/writer.c',
  'mlx/mlx.c', 'mlx/multimodal.c', 'mlx/rewrites.c', 'onnx_genai.c',
)
