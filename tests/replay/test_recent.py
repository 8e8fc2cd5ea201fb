import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from caml.replay.recent import RecentMemory


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(1, 9))
def test_the_memory_is_a_queue_for_each_class_and_the_longest_gives_way(labels, size):
    memory, queues = RecentMemory(size), [[] for _ in range(5)]
    memory.ensure_capacity((1,), 5)
    uniform = np.random.default_rng(0).random((len(labels), 2, 2))
    slots, occupant = memory.schedule(np.array(labels), uniform, 2.0), {}
    for row, label in enumerate(labels):
        if sum(map(len, queues)) == size:
            max([queues[label], *queues], key=len).pop(0)
        queues[label].append(row)
        occupant[slots[row, -1]], filled = row, [queue for queue in queues if queue]
        for slot, (which, age) in zip(slots[row], uniform[row], strict=False):
            queue = filled[int(which * len(filled))]
            assert occupant[slot] == queue[-1 - int(len(queue) * age**2)]
