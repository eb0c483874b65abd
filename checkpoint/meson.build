core_sources += files(
  'checkpoint.c', 'experts.c', 'mlx.c', 'side_files.c', 'tied_head.c',
  'gguf/config.c', 'gguf/pretokenizers.c', 'gguf/rope.c', 'gguf/tokenizer.c', 'gguf/translation.c',
)
