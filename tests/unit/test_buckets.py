"""The quick ways to a value's bucket agree with `bucket_of`, at each bucket's very end too."""

import random

import numpy as np

from tensorhop_app.intake.revisions import _BUCKETS_IN_ONE, _histogram
from tensorhop_app.totals.histogram import Histogram, bucket_of, buckets_of
from tensorhop_app.totals.paths import PathTally, band_of_bucket

EDGES = [int(10 ** (bucket / 30)) + step for bucket in range(440) for step in (-2, -1, 0, 1)]


def test_many_values_fall_in_the_buckets_that_each_would():
    assert buckets_of(np.array(EDGES, float)).tolist() == list(map(bucket_of, EDGES))


def test_a_path_is_kept_in_the_band_of_its_latencys_bucket():
    bands = [PathTally()._wanted("model", duration_ns, 0) for duration_ns in EDGES]
    assert bands == [band_of_bucket(bucket_of(duration_ns)) for duration_ns in EDGES]


def test_a_revisions_histogram_is_that_of_its_values_one_by_one():
    values = random.Random(0).choices(EDGES, k=3000)
    one_by_one = Histogram((bucket_of(value) // _BUCKETS_IN_ONE, 1, value) for value in values)
    assert _histogram(values).rows() == one_by_one.rows()
    assert _histogram([]).rows() == []
