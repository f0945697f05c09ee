"""The `tolka` command, with the signal handlers and standard streams that the binary would have."""

import os
import signal
import sys

from tolka import _native


def main() -> int:
    """Runs the command line of this process, and returns its exit status."""
    # Python's handler would wait for the command to return. An ignored signal stays ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # A file that the command opens must not reuse the descriptor of a closed standard stream.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    return _native.run_command(sys.argv)


if __name__ == "__main__":
    sys.argv[0] = "tolka"
    sys.exit(main())
