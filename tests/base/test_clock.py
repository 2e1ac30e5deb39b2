import gc
import time

from lastword.base.clock import work_time


def test_a_collection_of_the_whole_heap_is_not_the_requests_work(monkeypatch):
    now = [time.thread_time()]
    monkeypatch.setattr(time, "thread_time", lambda: now[0])

    class Costly:
        def __del__(self):
            now[0] += 60

    began = work_time()
    cycle = Costly()
    cycle.itself = cycle
    del cycle
    gc.collect()
    now[0] += 1
    assert round(work_time() - began) == 1
