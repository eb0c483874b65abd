fs_sources = files(
  'arguments.c', 'daemon.c', 'guard.c', 'main.c', 'operations.c', 'pusher.c', 'repliers.c', 'session.c', 'stats.c',
)
