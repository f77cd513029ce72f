"""`python -m kernels_rs SCRIPT ARGS`"""

from ._runner import main

main()
