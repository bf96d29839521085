"""Makes a failing scenario smaller."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from tools.generator import model
from tools.generator.data import Declaration, Designator, Layout
from tools.generator.scenario import Scenario, Step


def is_valid(scenario: Scenario) -> bool:
    state = model.Model(Layout(scenario.variables), scenario.dialect)
    try:
        for step in scenario.steps:
            state.apply(step)
    except model.Unspecified:
        return False
    return True


def pruned(declarations: tuple[Declaration, ...], used: list[Designator]) -> tuple[Declaration, ...]:
    """Only the variables or members that the designators go through, or else the first."""
    kept = []
    names = {name[0] for name in used}
    for declaration in [each for each in declarations if each.name in names] or declarations[:1]:
        if record := declaration.record:
            below = [name[2 if declaration.length else 1 :] for name in used if name[0] == declaration.name]
            members = pruned(record.members, list(filter(None, below)))
            declaration = replace(declaration, record=replace(record, members=members))
        kept.append(declaration)
    return tuple(kept)


def without_item(index: int, step: Step) -> Step:
    return replace(step, items=step.items[:index] + step.items[index + 1 :])


def smaller(scenario: Scenario) -> Iterator[Scenario]:
    """The largest reductions come first."""
    steps = scenario.steps

    def edited(number: int, edit: Callable[[Step], Step | None]) -> Scenario:
        """An entry and its exit change together."""
        pair = steps[number].pair
        chosen = (n == number or (pair is not None and step.pair == pair) for n, step in enumerate(steps))
        changed = (edit(step) if is_chosen else step for step, is_chosen in zip(steps, chosen, strict=True))
        return replace(scenario, steps=tuple(filter(None, changed)))

    used = [name for step in steps for name in step.designators]
    for variable in scenario.variables if len({name[0] for name in used}) > 1 else ():
        own = (step for step in steps if any(name[0] == variable.name for name in step.designators))
        yield replace(scenario, steps=tuple(own))
    for length in {1, len(steps) // 2, len(steps) - 1}:
        yield replace(scenario, steps=steps[:length])
    yield replace(scenario, variables=pruned(scenario.variables, used))
    for number in range(len(steps)):
        yield edited(number, lambda _: None)
    for number, step in enumerate(steps):
        for n in range(len(step.items) if len(step.items) > 1 else 0):
            yield edited(number, functools.partial(without_item, n))
        yield edited(number, lambda step: replace(step, argument=None))


def reduce(scenario: Scenario, fails: Callable[[Scenario], bool]) -> Scenario:
    fails = functools.cache(fails)
    while True:
        candidates = (each for each in smaller(scenario) if each != scenario and each.steps and is_valid(each))
        found = next(filter(fails, candidates), None)
        if not found:
            return scenario
        scenario = found
