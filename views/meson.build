view_sources = files(
  'branch.c', 'checkpoint_view.c', 'model_view.c', 'node.c', 'npy.c', 'tree.c',
)
