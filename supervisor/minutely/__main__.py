import sys

from minutely.gate import main

if not sys.flags.safe_path:
    del sys.path[0]  # The current folder, whose files must not hide the standard library.
sys.exit(main())
