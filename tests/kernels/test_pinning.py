"""The rotation of tiles, which would otherwise stop without a test failing."""

from builds import Program
from common import source
from pinning import pinned, variants_of


def test_every_tile_but_the_smallest_has_its_turn():
    programs = [Program(source(name=f"k{number}")) for number in range(24)]
    _, *larger = variants_of(programs[0])
    turns = [variants_of(pinned(program)) for program in programs]
    assert len(larger) > 1
    assert {schedule for ((schedule,),) in turns} == {schedule for (schedule,) in larger}
