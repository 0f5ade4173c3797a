import sys

from tensorhop.cli.main import main

sys.exit(main())
