"""What --fit chooses for a stated amount of free memory."""

import random
from bisect import bisect_right
from itertools import accumulate

import pytest

from lastword.engines.fitting import Choice, Shape, fit
from lastword.engines.processor import fast_cores
from lastword.scheduler.settings import Placement, Settings


class Machine:
    """Layers of 100 and an output of 200. A layer's cache takes 10 at the least context, and 80 at the most.

    Each device in use has 50 for work. The first also has a copy of one layer's experts while any are on the CPU.
    """

    def __init__(self, budgets, experts=0, num_blocks=10):
        self.budgets, self.experts, self.num_blocks, self.measured = budgets, experts, num_blocks, []

    def measure(self, choice):
        self.measured.append(choice)
        size, placement = choice
        blocks = range(self.num_blocks)
        layers = [100 + size * 10 / 4096 + self.experts * (block >= placement.cpu_expert_layers) for block in blocks]
        layers = [*layers, 200][max(len(layers) + 1 - placement.gpu_layers, 0) if placement.gpu_layers >= 0 else 0 :]
        bounds, used = list(accumulate(placement.shares or [1] * len(self.budgets))), [0] * len(self.budgets)
        for index, layer in enumerate(layers):
            used[bisect_right(bounds, bounds[-1] * index / len(layers))] += layer
        used = [each + 50 * bool(each) for each in used]
        used[0] += self.experts * bool(placement.cpu_expert_layers)
        return used

    def fit(self, settings, on_gpus=True):
        shape = Shape(32768, self.num_blocks + 1, self.num_blocks if self.experts else 0)
        return fit(shape, self.measure, self.budgets, settings, on_gpus)

    def holds(self, choice):
        return all(used <= budget for used, budget in zip(self.measure(choice), self.budgets, strict=True))


@pytest.mark.parametrize(
    ("experts", "budgets", "settings", "context", "placement", "fits"),
    [
        (0, [2050], Settings(), 32768, Placement(), True),
        (0, [1650], Settings(), 16384, Placement(), True),
        (0, [1000], Settings(), 4096, Placement(gpu_layers=7), True),
        (0, [1000], Settings(context_size=32768), 32768, Placement(gpu_layers=5), True),
        (0, [1000], Settings(placement=Placement(gpu_layers=99)), 4096, Placement(gpu_layers=99), False),
        (0, [400, 600], Settings(), 4096, Placement(gpu_layers=7, shares=(3, 4)), True),
        (0, [600, 1600], Settings(), 32768, Placement(shares=(3, 8)), True),
        (0, [-900, 2050], Settings(), 32768, Placement(shares=(0, 11)), True),
        (1000, [5400], Settings(), 4096, Placement(gpu_layers=11, cpu_expert_layers=7), True),
        (1000, [2000], Settings(), 4096, Placement(gpu_layers=7, cpu_expert_layers=10), True),
        (1000, [500], Settings(), 4096, Placement(gpu_layers=0, cpu_expert_layers=10), False),
        (1000, [500, 3400], Settings(), 4096, Placement(gpu_layers=11, shares=(0, 11), cpu_expert_layers=8), False),
    ],
)
def test_the_context_shrinks_then_experts_leave_and_then_layers(experts, budgets, settings, context, placement, fits):
    assert Machine(budgets, experts).fit(settings) == ((context, placement), fits)


@pytest.mark.parametrize(("free", "context", "fits"), [(2050, 32768, True), (1650, 16384, True), (900, 4096, False)])
def test_without_a_gpu_only_the_context_changes(free, context, fits):
    assert Machine([free]).fit(Settings(), on_gpus=False) == ((context, Placement()), fits)


def test_a_model_that_fits_is_measured_once():
    (machine := Machine([9000, 9000])).fit(Settings())
    assert machine.measured == [Choice(32768, Placement())]


@pytest.mark.parametrize(("num_devices", "most"), [(1, 8), (2, 40), (4, 90)])
def test_the_choice_was_measured_and_fits_and_few_others_were(num_devices, most):
    for seed in range(60):
        draw = random.Random(seed)
        experts = draw.choice([0, 600])
        budgets = [700 + draw.randrange(60 * (180 + experts) // num_devices) for _ in range(num_devices)]
        choice, fits = (machine := Machine(budgets, experts, num_blocks=60)).fit(Settings())
        assert fits
        assert choice in machine.measured
        assert len(machine.measured) <= most
        assert machine.holds(choice)
        if choice.context_size < 32768:
            assert sum(budgets) - sum(machine.measure(choice)) < num_devices * (250 + experts)


@pytest.mark.parametrize(
    ("paired", "single", "atoms", "capacity", "expected"),
    [(8, 0, "", 1024, 8), (6, 8, "12-19", 1024, 6), (0, 8, "", 1024, 8), (5, 4, "", 400, 5), (1, 0, "", 1024, 2)],
)
def test_threads_skip_siblings_and_efficiency_cores(tmp_path, paired, single, atoms, capacity, expected):
    """`paired` cores have two threads each, and the `single` ones after them have this `capacity`."""
    for cpu in range(count := 2 * paired + single):
        (folder := tmp_path / "system" / "cpu" / f"cpu{cpu}" / "topology").mkdir(parents=True)
        is_paired = cpu < 2 * paired
        (folder / "thread_siblings_list").write_text(f"{cpu & ~1}-{cpu | 1}\n" if is_paired else f"{cpu}\n")
        (folder.parent / "cpu_capacity").write_text(f"{1024 if is_paired else capacity}\n")
    (tmp_path / "cpu_atom").mkdir()
    (tmp_path / "cpu_atom" / "cpus").write_text(f"{atoms}\n")
    assert fast_cores(set(range(count)), tmp_path) == expected
