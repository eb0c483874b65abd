tree_sources = files('branch.c', 'checkpoint_view.c', 'model_view.c', 'node.c', 'readme.c', 'single_view.c', 'tree.c')
