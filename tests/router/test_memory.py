from lastword.router.memory import Memory

MIB = 1 << 20


def on_gpu(used, free=0):
    return {"GPU0": [used * MIB, free * MIB, 1000 * MIB], "GPU1": [0, 0, 1000 * MIB]}


def test_a_model_fits_beside_our_own_and_other_programs_memory():
    memory = Memory(margin_mib=100)
    memory.note(on_gpu(0, free=500), held=[on_gpu(300), None])
    assert memory.too_full(on_gpu(400), [on_gpu(300)]) == []
    assert memory.too_full(on_gpu(401), [on_gpu(300)]) == ["GPU0"]
    assert memory.too_full(on_gpu(700), []) == []
    assert memory.too_full(None, [on_gpu(900)]) == []
