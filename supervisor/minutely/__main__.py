import sys

from minutely.gate import main

sys.exit(main())
