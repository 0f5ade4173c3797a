"""The relay's entry. relay.c runs this file isolated, so the server's environment cannot change what it imports."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from tensorhop.tap.relay import main

    main()
