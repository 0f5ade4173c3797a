"""The answers of the HTTP API, which docs/api.md describes and /api/v1/openapi.json gives as a schema.

The store and the command line read these from other releases too. So a key that is added after a release needs a
default, and a word such as a state or a cause is a `str`, which also takes a word that a later release adds.
"""

from tensorhop_app.model.api.base import Amount, Answer, PathStep, Percentiles, Refusal
from tensorhop_app.model.api.detail import CopyTotals, Detail, Placement, ShapeCount, TensorTotals
from tensorhop_app.model.api.findings import Edit, Finding, Findings, Healthy, OwnTime, Regression, TensorOnGpu, Verdict
from tensorhop_app.model.api.graph import Edge, EdgeTensor, Graph, Node, Source, SourceList
from tensorhop_app.model.api.latency import Band, Bucket, Latency, Rates, Streams
from tensorhop_app.model.api.pipelines import Pipeline, Pipelines, PipelineStep, PipelineTrip, PipelineWire, TimeShare
from tensorhop_app.model.api.status import (
    Instance,
    Liveness,
    OpenRequest,
    Probe,
    Server,
    Status,
    StoreState,
    Tap,
    TritonState,
    Unattributed,
    UnreportedModel,
)
from tensorhop_app.model.api.summary import ComparedModel, Comparison, Summary, SummaryRow
from tensorhop_app.model.api.timeline import ModelChange, Series, Timeline
from tensorhop_app.model.api.trace import (
    Ahead,
    Call,
    Copy,
    Phases,
    RoundTrip,
    Span,
    Spent,
    Stretch,
    Tensor,
    Trace,
    TraceList,
    TraceRow,
)

__all__ = [
    "Ahead",
    "Amount",
    "Answer",
    "Band",
    "Bucket",
    "Call",
    "ComparedModel",
    "Comparison",
    "Copy",
    "CopyTotals",
    "Detail",
    "Edge",
    "EdgeTensor",
    "Edit",
    "Finding",
    "Findings",
    "Graph",
    "Healthy",
    "Instance",
    "Latency",
    "Liveness",
    "ModelChange",
    "Node",
    "OpenRequest",
    "OwnTime",
    "PathStep",
    "Percentiles",
    "Phases",
    "Pipeline",
    "PipelineStep",
    "PipelineTrip",
    "PipelineWire",
    "Pipelines",
    "Placement",
    "Probe",
    "Rates",
    "Refusal",
    "Regression",
    "RoundTrip",
    "Series",
    "Server",
    "ShapeCount",
    "Source",
    "SourceList",
    "Span",
    "Spent",
    "Status",
    "StoreState",
    "Streams",
    "Stretch",
    "Summary",
    "SummaryRow",
    "Tap",
    "Tensor",
    "TensorOnGpu",
    "TensorTotals",
    "TimeShare",
    "Timeline",
    "Trace",
    "TraceList",
    "TraceRow",
    "TritonState",
    "Unattributed",
    "UnreportedModel",
    "Verdict",
]
