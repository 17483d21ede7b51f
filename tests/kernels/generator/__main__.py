import sys

from . import generate

print(generate(int(sys.argv[1])).source(), end="")
