"""Which request of a batch the model's code is working on."""

import _thread
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorhop.stub.ownership import Ownership
from tensorhop.stub.tracked import TrackedExecute, TrackedRequest
from tests.support.fake_stub import Request


class Batch:
    def __init__(self) -> None:
        self.ownership = Ownership(make_patches=lambda _: ())
        self.requests = [Request() for _ in range(3)]
        execution = TrackedExecute(1, 0, 3)
        self.spans = [TrackedRequest(weakref.ref(each), execution, at, ()) for at, each in enumerate(self.requests)]
        for span, request in zip(self.spans, self.requests, strict=True):
            self.ownership.opened(span, request)
        self.ownership.enter(self.spans)

    def read(self, *indexes: int) -> None:
        for index in indexes:
            self.ownership.inputs_read(self.requests[index].inputs(), self.requests[index])

    def owner(self, *inputs_of: int) -> int | str:
        span, shared = self.ownership.current([self.requests[index].inputs()[0] for index in inputs_of])
        assert span is not None
        return "the batch" if shared else span.index


@pytest.fixture
def batch() -> Batch:
    return Batch()


def test_a_model_that_answers_in_turn_works_on_one_request_at_a_time(batch: Batch) -> None:
    owners = [batch.owner()]
    for index in range(3):
        batch.read(index)
        owners.append(batch.owner())
        batch.ownership.response_built()
    assert owners == ["the batch", 0, 1, 2]


def test_after_reading_several_the_work_is_the_batchs_even_past_a_response(batch: Batch) -> None:
    batch.read(0, 1)
    batch.ownership.response_built()
    batch.read(2)
    assert batch.owner() == "the batch"


def test_tensors_name_their_request_unless_they_are_of_several(batch: Batch) -> None:
    batch.read(0, 1, 2)
    assert (batch.owner(1), batch.owner(1, 2)) == (1, "the batch")


def test_a_thread_serves_the_request_that_started_it_until_it_answers_another(batch: Batch) -> None:
    owners = []

    def work() -> None:
        owners.append(batch.owner())
        batch.ownership.response_sent(batch.spans[2])
        owners.append(batch.owner())

    batch.read(1)
    thread = threading.Thread(target=work)
    batch.ownership.thread_started(thread)
    thread.start()
    thread.join()
    assert owners == [1, "the batch"]


def test_a_pools_worker_belongs_to_no_request(batch: Batch) -> None:
    batch.read(1)
    with ThreadPoolExecutor(1) as pool:
        batch.ownership.thread_started(pool.submit(threading.current_thread).result())
        assert pool.submit(batch.owner).result() == "the batch"


def test_a_span_closes_once_and_then_owns_nothing(batch: Batch) -> None:
    batch.read(0)
    assert [batch.ownership.closed(batch.spans[0], 2) for _ in range(2)] == [True, False]
    assert (batch.owner(0), batch.ownership.of_request(batch.requests[0])) == ("the batch", None)


def test_a_turn_on_a_request_ends_with_its_response(batch: Batch) -> None:
    batch.ownership.on_turn = (turns := []).append
    batch.read(0)
    batch.ownership.response_built()
    batch.read(1, 2)
    assert turns == [batch.spans[0], None, batch.spans[1], None]


def test_a_librarys_own_thread_is_not_listed_by_asking_whose_work_it_does(batch: Batch) -> None:
    listed, done = set(threading.enumerate()), threading.Event()
    _thread.start_new_thread(lambda: (batch.owner(), done.set()), ())
    assert done.wait(30)
    assert set(threading.enumerate()) <= listed
