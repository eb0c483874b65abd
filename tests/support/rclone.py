"""An `rclone mount` of a server on loopback."""

import contextlib
import subprocess

from support.mounting import is_mounted, mountpoint, unmount, wait_until
from support.servers import serving


@contextlib.contextmanager
def through_rclone(folder):
    """Gives the mountpoint, and the server, which counts what it has sent."""
    with serving(folder) as server, mountpoint() as point:
        command = ["rclone", "mount", ":http:", point, "--http-url", server.url, "--config", "/dev/null", "-q"]
        # The kernel splits a read into requests that race each other. rclone takes one that is 20 ms late for a jump,
        # so by default the count would depend on the machine's load.
        command += ["--vfs-read-wait", "1s"]
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: is_mounted(point), "rclone has mounted")
                yield point, server
            finally:
                unmount(point)
                process.terminate()
