"""`python -m exl_antislop` is the `exl-antislop` command."""

import sys

from .cli import main

sys.exit(main())
