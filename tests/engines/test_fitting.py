"""What --fit chooses for a stated amount of free memory."""

import pytest

from lastword.engines.fitting import Growth, Needs, Room, fit_to_gpus, fit_to_host
from lastword.engines.processor import fast_cores
from lastword.scheduler.settings import Placement, Settings

SIZES = 4096, 32768


def needs(experts):
    """Ten layers of 100 and an output of 200. The cache takes 100 at the least context, and 800 at the most."""
    cache, work = Growth(SIZES, (100, 800)), Growth(SIZES, (50, 50))
    return Needs(32768, 10, cache, work, [100] * 10 + [200], [experts] * 10 + [0], file_bytes=1200 + 10 * experts)


@pytest.mark.parametrize(
    ("experts", "free", "settings", "context", "placement", "fits"),
    [
        (0, [2050], Settings(), 32768, Placement(), True),
        (0, [1650], Settings(), 16640, Placement(), True),
        (0, [1000], Settings(), 4096, Placement(gpu_layers=7), True),
        (0, [1000], Settings(context_size=32768), 32768, Placement(gpu_layers=5), True),
        (0, [1000], Settings(offloads_cache=False), 4096, Placement(gpu_layers=8), True),
        (0, [1000], Settings(placement=Placement(gpu_layers=99)), 4096, Placement(gpu_layers=99), False),
        (0, [400, 600], Settings(), 4096, Placement(gpu_layers=7, shares=(3, 4)), True),
        (1000, [5400], Settings(), 4096, Placement(gpu_layers=11, cpu_expert_layers=6), True),
        (1000, [1000], Settings(), 4096, Placement(gpu_layers=7, cpu_expert_layers=10), True),
    ],
)
def test_the_context_shrinks_then_experts_leave_and_then_layers(experts, free, settings, context, placement, fits):
    rooms = [Room((f"GPU{number}",), size + 64, 64) for number, size in enumerate(free)]
    assert fit_to_gpus(needs(experts), None, rooms, settings) == (context, placement, fits)


def test_a_draft_model_takes_its_room_first():
    fitted = fit_to_gpus(needs(0), needs(0), [Room(("GPU",), 1000 + 1350, 0)], Settings())
    assert fitted == (4096, Placement(gpu_layers=7), True)


@pytest.mark.parametrize(("free", "context", "fits"), [(2050, 32768, True), (1650, 16384, True), (900, 4096, False)])
def test_without_a_gpu_only_the_context_changes(free, context, fits):
    assert fit_to_host(needs(0), None, Room((), free, 0), Settings()) == (context, Placement(), fits)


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
