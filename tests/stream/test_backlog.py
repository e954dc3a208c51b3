from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from stream.runtime.backlog import Backlog


def records(partition, *times):
    return [
        SimpleNamespace(partition=partition, offset=n, timestamp=t) for n, t in enumerate(times)
    ]


def times(batch):
    return [record.timestamp for record in batch]


def test_records_wait_for_a_partition_that_may_yet_bring_older_ones():
    backlog = Backlog(["vitals", "labs"])
    backlog.add("vitals", records("vitals", 1, 5, 9))
    backlog.add("labs", records("labs", 2, 6))
    assert times(backlog.take(100, expecting=["labs"])) == [1, 2, 5, 6]
    assert times(backlog.take(100, expecting=[])) == [9]


@given(
    st.lists(st.lists(st.integers(0, 20), min_size=1), min_size=1, max_size=4), st.integers(1, 9)
)
def test_every_record_comes_once_and_in_its_partitions_order(partitions, size):
    backlog = Backlog(range(len(partitions)))
    for partition, stamps in enumerate(partitions):
        backlog.add(partition, records(partition, *stamps))
    taken = []
    while batch := backlog.take(size, expecting=[]):
        taken += batch
    for partition, stamps in enumerate(partitions):
        assert [r.offset for r in taken if r.partition == partition] == list(range(len(stamps)))
