"""The collector's entry. It is run isolated, so the server's environment cannot change what it imports."""

import os
import sys

if __name__ == "__main__":
    # The stub that starts it waits only for this first process, and is then no longer anyone's parent.
    if sys.argv[1] == "stub" and os.fork():
        os._exit(0)
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from tensorhop.collector.main import main

    main(sys.argv[1] == "tap", int(sys.argv[2]))
