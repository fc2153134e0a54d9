"""Draws the task state machine from its table: `python -m tests.board.diagram` prints it for docs/architecture.md."""

from collections import defaultdict

from agyd.board.model.transitions import STEPS, TABLE


def arrows():
    """Map each pair of positions to the events between them. A move that any step can make starts from `working`."""
    found = defaultdict(list)
    for event, moves in TABLE.items():
        pairs = [(source, target) for source, targets in moves.items() for target in targets if source != target]
        for source, target in pairs:
            if all((step, target) in pairs for step in STEPS):
                source = "working"
            if all((source, step) in pairs for step in STEPS):
                target = "working"
            if event.__name__ not in found[source, target]:
                found[source, target].append(event.__name__)
    return found


def diagram():
    lines = [
        "stateDiagram-v2",
        "    [*] --> waiting",
        "    state working {",
        *(f"        {step}" for step in STEPS),
        "    }",
    ]
    lines += [f"    {source} --> {target}: {', '.join(events)}" for (source, target), events in arrows().items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(diagram(), end="")
