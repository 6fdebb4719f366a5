"""Seeded programs whose answers are known. CAULK_AUDIT_PROGRAMS says how many."""

import os
import random

import pytest
from auditing import audit, script

# Each part is a step function with a place of its own. These make, use and destroy its objects.
KINDS = {
    "descriptor": ("make()", "use", "destroy"),
    "stream": (
        'make("cuStreamCreate")',
        "lambda s: vendor.cudnnSetStream(None, s)",
        "vendor.cuStreamDestroy_v2",
    ),
    "memory": ('make("hipMalloc", 64)', "lambda _: use(None)", "vendor.hipFree"),
}
PARTS = {
    "tidy": "held = [new() for _ in range(SIZE % 7 + 1)]; [*map(touch, held)], [*map(drop, held)]",
    "pool": "held = state.get(0) or state.setdefault(0, [new() for _ in range(SIZE)]); touch(held[i % SIZE])",
    "memo": "key = dice.randrange(SIZE); touch(state.get(key) or state.setdefault(key, new()))",
    "lru": "key = dice.randrange(3 * SIZE); state[key] = state.pop(key, None) or new(); touch(state[key])\n"
    "    if len(state) > SIZE: drop(state.pop(next(iter(state))))",
    "ring": "state.get(i % SIZE) and drop(state[i % SIZE]); state[i % SIZE] = new(); touch(state[i % SIZE])",
    "hoard": "state[i] = new(); touch(state[i])\n    if i == steps - 1: [*map(drop, state.values())]",
    "warm-up": "i < 2 and touch(new()); touch(None)",
    "leak": "touch(made := new())\n    if i % PERIOD != PERIOD - 1: drop(made)",
    "chance": "touch(made := new())\n    if dice.randrange(PERIOD) and i % (2 * PERIOD): drop(made)",
    "loads": "if i % (steps // (SIZE % 3 + 3) + 1) == 0: state[0] = [new() for _ in range(SIZE)]\n"
    "    touch(state[0][i % SIZE])",
}
LEAKS = ["leak", "chance", "loads"]
FRAME = """
import random
from concurrent.futures import ThreadPoolExecutor
def under(depth, work, dice):
    if depth == 0: return work()
    if dice.random() < 0.5: return under(depth - 1, work, dice)
    return under(depth - 1, work, dice)
def phase(parts, steps, depth):
    states, dice = [{} for _ in parts], random.Random(steps)
    for i in range(steps):
        for part, state in zip(parts, states): under(depth, lambda: part(i, steps, state, dice), dice)
        yield True
def in_threads(phases):  # They take seeded turns, so that a program's answer never changes.
    left, dice = [(ThreadPoolExecutor(1), phase(*each)) for each in phases], random.Random(0)
    while left:
        thread, steps = chosen = dice.choice(left)
        if not thread.submit(lambda: all([next(steps, False) for _ in range(dice.randint(1, 40))])).result():
            left.remove(chosen)
def in_turn(phases):
    for each in phases: all(phase(*each))
"""


def generated(seed):
    """Its code, and whether it leaks. It stays within the limits that the manual gives."""
    dice, code, phases = random.Random(seed), [FRAME], []
    leaks = seed % 2 == 1
    count = dice.randint(1, 4)
    leaking_phase = dice.randrange(count) if leaks else None
    for number in range(count):
        steps = dice.choice([12, 40, 150, 600, 2000])
        names = dice.choices([name for name in PARTS if name not in LEAKS], k=dice.randint(1, 3))
        if number == leaking_phase:
            names[0] = dice.choice(LEAKS)
        for index, name in enumerate(names):
            kind, period = dice.choice(list(KINDS)), dice.choice([1, 1, 3, 10, 100])
            # A cache gets to be reused. A leak has three objects, or more where idle ones can be a pool.
            size = dice.randint(1, max(steps // 6, 1))
            if name in LEAKS:
                least = (
                    3
                    if kind == "descriptor" or (count == 1 and name != "chance")
                    else {"stream": 16, "memory": 256}[kind]
                )
                kind = kind if steps >= 2 * least and (name != "loads" or least == 3) else "descriptor"
                period = min(
                    period, steps // (3 if kind == "descriptor" else least) // (2 if name == "chance" else 1)
                )
            new, touch, drop = KINDS[kind]
            body = PARTS[name].replace("SIZE", str(size)).replace("PERIOD", str(period))
            code.append(
                f"def part{number}{index}(i, steps, state, dice, touch={touch}, drop={drop}):  # {name}"
            )
            code.append(f"    new = lambda: {new}\n    {body}")
        parts = ", ".join(f"part{number}{index}" for index in range(len(names)))
        phases.append(f"([{parts}], {steps}, {dice.choice([0, 0, 3, 10])})")
    return "\n".join(
        [*code, f"{dice.choice(['in_turn', 'in_turn', 'in_threads'])}([{', '.join(phases)}])"]
    ), leaks


@pytest.mark.parametrize("seed", range(int(os.environ.get("CAULK_AUDIT_PROGRAMS", 60))))
def test_no_leak_is_clean_and_no_sound_program_has_a_finding(seed, record_property):
    code, leaks = generated(seed)
    report = audit(*script(code))
    record_property("outcome", f"{'leak' if leaks else 'sound'}: {report.verdict}")
    assert report.verdict in ("findings" if leaks else "clean", "incomplete"), code + report.text
    assert len(report.gaps) == len(report.undecided)
    assert report.program.exit_code == 0
    assert "Traceback" not in report.text
