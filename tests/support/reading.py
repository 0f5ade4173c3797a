"""Waits for traces on a running service, and picks them apart."""

from tests.support.wait import until


def traces_with(service, count=1, **filters):
    """In full and oldest first, once there are `count` and none lacks a span."""

    def listed():
        rows = service.get("/api/v1/traces", limit=1000, **filters)["traces"]
        return rows if len(rows) >= count and not any(row["incomplete"] for row in rows) else None

    rows = sorted(until(listed), key=lambda row: row["start_ns"])
    return [service.get(f"/api/v1/traces/{row['id']}") for row in rows]


def family(trace):
    """Each span's caller and model, sorted."""
    models = {span["id"]: span["model"] for span in trace["spans"]}
    return sorted((models.get(span["parent_id"], ""), span["model"]) for span in trace["spans"])


def span_of(trace, model):
    (span,) = (span for span in trace["spans"] if span["model"] == model)
    return span


def edge_of(graph, source, target):
    return next((edge for edge in graph["edges"] if (edge["source"], edge["target"]) == (source, target)), None)
