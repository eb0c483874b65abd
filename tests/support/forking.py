"""Running part of a test in a forked child."""

import multiprocessing


def assert_passes_in_forked_child(check, *arguments):
    """The parent keeps the time, since a child can hang before fork() has returned in it."""
    child = multiprocessing.get_context("fork").Process(target=check, args=arguments)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
