executable('fuzz-model', 'fuzz_model.c', 'bundle.c', tree_sources, dependencies: programs, link_args: '-fsanitize=fuzzer')
executable('fuzz-json', 'fuzz_json.c', dependencies: programs, link_args: '-fsanitize=fuzzer')
