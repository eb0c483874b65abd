fs_sources = files(
  'arguments.c', 'backlog.c', 'daemon.c', 'guard.c', 'main.c', 'nodes.c', 'operations.c', 'polling.c', 'pusher.c', 'repliers.c',
  'service.c', 'session.c', 'stats.c',
)
