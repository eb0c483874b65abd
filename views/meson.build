view_sources = files(
  'checkpoint_view.c', 'node.c', 'npy.c', 'tree.c',
)
