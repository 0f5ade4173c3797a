"""Seeded random programs: the analysis against really running them with marked values."""

import random
from collections import Counter
from textwrap import indent

import pytest

from tests.support.marked import Run, model

ARRAYS = ("a", "b", "c", "self.kept")
START = "a, b, c, self.kept = frames * 1, frames * 2, frames * 3, frames * 4\n"
START += "items, table = [frames * 5], {'k': frames * 6, 'j': frames * 7}\n"


class Writer:
    def __init__(self, seed, with_branches):
        self.random, self.with_branches = random.Random(seed), with_branches

    def array(self, depth=2):
        forms = [*ARRAYS * 2, "frames", "table['k']", "table['j']", "np.stack(items)", "x.cpu().numpy()", "down(x)"]
        nested = [
            *("np.maximum({}, {})", "({} + {})", "{}.reshape({}.shape)", "np.zeros(len({}))", "({}, {})[1]"),
            *("dict(p={}, q={})['p']", "first({}, {})", "swapped({}, {})[0]", "[m * 2 for m in ({}, {})][0]"),
            *("np.stack([m + 1 for m in rows({})])", "(lambda u, v: v)({}, {})", "Pair({}, {}).second()"),
            *["({} if self.flag else {})"] * self.with_branches,
        ]
        form = self.random.choice(nested if depth and self.random.random() < 0.5 else forms)
        return form.format(*(self.array(depth - 1) for _ in range(form.count("{}"))))

    def statement(self, depth):
        target, other = self.random.sample(ARRAYS, 2)
        forms = [
            *[f"{target} = {{}}", "self.up({})", "x = self.net(self.up({}))", f"{target} = down(x)"] * 3,
            *(f"{target}, {other} = {{}}, {{}}", f"{target}, {other} = swapped({{}}, {{}})"),
            *("items.append({})", "items = [{}]", "table['k'] = {}", "table.update(j={})", "put(items, {})"),
            *(f"{target}[:] = {{}}", f"{target} += {{}}", f"np.add({{}}, 1, out={target})", f"fill({target}, {{}})"),
        ]
        blocks = ["for _ in range(9):", "for _ in 1, 2:", *["if self.flag:", "if not self.flag:"] * self.with_branches]
        if depth and self.random.random() < 0.2:
            head = self.random.choice(blocks)
            text = f"{head}\n{indent(self.block(depth - 1, 3), '    ')}"
            if head.startswith("if") and self.random.random() < 0.5:
                text += f"\nelse:\n{indent(self.block(depth - 1, 2), '    ')}"
            return text
        form = self.random.choice(forms)
        return form.format(*(self.array() for _ in range(form.count("{}"))))

    def block(self, depth, length):
        return "\n".join(self.statement(depth) for _ in range(length))


HELPERS = """
def down(tensor):
    return tensor.cpu().numpy()
def first(u, v):
    return u
def swapped(u, v):
    return v, u
def put(into, item):
    into.append(item)
def fill(into, item):
    into[...] = item
def rows(array):
    for row in array:
        yield row
class Pair:
    def __init__(self, u, v):
        self.u, self.v = u, v
    def second(self):
        return self.v
"""


@pytest.mark.parametrize("with_branches", [False, True])
def test_no_answer_is_wrong_and_few_are_unknown(tmp_path, with_branches, seeds=range(30)):
    counts, wrong = Counter(), []
    for seed in seeds:
        body = Writer(seed, with_branches).block(2, 8)
        for flag in (True, False)[: 1 + with_branches]:
            for answer, truth in Run(tmp_path / f"{seed}{flag}", model(START + body, HELPERS), flag).answers():
                counts[answer.reaches] += 1
                if answer.reaches is (not truth):
                    wrong.append(f"seed {seed}, flag {flag}: {answer.reaches} for {answer.way.path}\n{body}")
    print(counts)
    assert not wrong, f"{len(wrong)} wrong, such as {min(wrong, key=len)}"
    assert min(counts[True], counts[False]) > len(seeds) and counts[None] < 0.1 * counts.total()
