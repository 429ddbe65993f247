"""`python -m embshard.export` is the command `embshard-export`."""

from . import main

main()
