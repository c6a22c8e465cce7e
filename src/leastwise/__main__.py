"""The process of the `leastwise` command."""

import gc
import sys


def run() -> None:
    # Imports make many objects and no garbage. Searching them, now and at exit, would be a fifth of a small job.
    gc.set_threshold(200_000)
    from leastwise.cli import main
    from leastwise.numerics.jit import expect_one_job

    expect_one_job()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
