engine_sources += files(
  'checkpoint.c', 'experts.c', 'linear.c', 'mlx.c', 'plan.c', 'side_files.c', 'tied_head.c', 'uqff.c',
  'gguf/config.c', 'gguf/gguf.c', 'gguf/pretokenizers.c', 'gguf/rope.c', 'gguf/tokenizer.c', 'gguf/translation.c',
)
