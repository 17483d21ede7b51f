"""Random well-typed programs, with sizes, layouts and schedules.

`python3 -m generator SEED` prints one. Each module makes one kind of choice, and adds what it drew
to `Draft.features`. A new feature also goes in test_random.py's list, which the batch must cover.
"""

import random

from .chains import has_chain, write_chain
from .draft import Draft
from .epilogue import write_epilogue
from .indexing import Indexing
from .layers import extend_to_layer, write_layer_of_inputs
from .layouts import choose_layouts
from .names import choose_names
from .narrow import has_narrow_operands
from .products import Products
from .schedules import choose_schedules


def has_indexing(seed):
    return random.Random(f"indexing {seed}").random() < 1 / 3


def generate(seed, rounds=False):
    """A program that `rounds` does so only where the language says how, to the bit."""
    draft = Draft(seed)
    is_chain = has_chain(seed) and not rounds
    draft.indexing = Indexing(draft, has_indexing(seed) and not rounds and not is_chain)
    draft.has_narrow_operands = has_narrow_operands(seed) and not rounds
    exact_share = 0.75 if draft.indexing.is_on else 0.5
    draft.is_exact, draft.rounds = rounds or draft.chance(exact_share, "small integers"), rounds
    if not rounds and draft.chance(0.15, "fast_math"):
        draft.statements.append("allow(fast_math)")
    if is_chain:
        choose_layouts(draft, write_chain(draft))
        choose_invariance(draft)
        return draft
    names = choose_names(draft)
    if draft.chance(0.1 if draft.has_narrow_operands else 0.25):
        write_layer_of_inputs(draft, names)
        draft.indexing.declare_names()
        choose_layouts(draft, names)
    else:
        products, is_layer = Products(draft, names), draft.chance(0.3, "layer")
        write_epilogue(draft, names, products, extend_to_layer if is_layer else None)
        draft.indexing.declare_names()
        products.abbreviate()
        choose_layouts(draft, names)
        # A drawn schedule would seldom cover a wide row with its cluster.
        if can_spread(draft) and draft.chance(0.8):
            # Without --single, so few rows would be cut.
            draft.is_single = draft.chance(0.6, "wide row under --single")
        elif not is_layer or draft.chance(0.3):
            choose_schedules(draft, names, products)
    choose_invariance(draft)
    return draft


def can_spread(draft):
    is_dense = not any(tensor.is_sparse for tensor in draft.inputs)
    on_hopper = draft.target == "sm_90a" and draft.is_tuned
    return "row wider than a tile" in draft.features and is_dense and on_hopper


def choose_invariance(draft):
    """A random `when` would seldom keep it."""
    dims = [dim for dim in draft.used_dims() if not draft.is_fixed(dim)]
    if dims and "schedule when" not in draft.source() and draft.chance(0.1, "invariant"):
        draft.statements.append(f"invariant({draft.choice(dims)})")
