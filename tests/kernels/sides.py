"""Runs a test with each operand as the tile's rows."""

from common import compiled_for, source

# Only a multiple of 64 can be the rows.
TILES = {"chosen": "", "x_rows": "tile(M=64, N=40)", "w_rows": "tile(M=40, N=64)"}


def both_ways(*parts, **head):
    """As `compiled(source(...))`, with the compiler's tile and with each side forced."""
    return compiled_for("way", TILES, lambda way: source(*parts, schedule=TILES[way], **head))
