"""`python -m edge` is `roadwatch`, for starting it with a known interpreter."""

from edge.cli import main

main()
