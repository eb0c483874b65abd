view_sources = files(
  'checkpoint_view.c', 'node.c', 'npy.c', 'shards_view.c', 'tree.c',
)
