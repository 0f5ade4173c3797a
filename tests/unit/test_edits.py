"""The exact changes that a finding prints."""

import pytest

from tensorhop_app.rules import edits

LINE = "m/1/model.py:7"


@pytest.mark.parametrize(
    ("rewrite", "before", "after"),
    [
        (edits.read_anywhere, "x = cp.asarray(t.as_numpy())", "x = tensorhop.to_cupy(t)"),
        (edits.read_anywhere, 'x = get(r, "é").as_numpy()[0]', 'x = tensorhop.to_cupy(get(r, "é"))[0]'),
        (edits.read_anywhere, "x = torch.from_numpy(t.as_numpy()).cuda()", "x = torch.from_dlpack(t).cuda()"),
        (edits.read_anywhere, "x = cp.asarray(t.as_numpy(), 'f')", "x = cp.asarray(tensorhop.to_cupy(t), 'f')"),
        (edits.read_anywhere, "return f(t.as_numpy(),", None),
        (edits.read_anywhere, "x = t.as_numpy() if t.is_cpu() else y", None),
        (edits.stay_on_gpu, "host = (x * 2).get() + options.get('a')", "host = (x * 2) + options.get('a')"),
        (edits.stay_on_gpu, "host = cp.asnumpy(x)", "host = x"),
        (edits.stay_on_gpu, "host = x.cpu()", "host = x"),
        (edits.stay_on_gpu, "host = x.cpu().numpy()", None),
        (edits.stay_on_gpu, "boxes = nms(scores)", None),
    ],
)
def test_a_line_is_rewritten_exactly_or_not_at_all(rewrite, before, after):
    changes = rewrite(LINE, {LINE: before})
    assert changes[:1] == ([] if after is None else [("m/1/model.py", 7, before, after)])
    assert [change.after for change in changes[1:]] == ["import tensorhop"] * ("tensorhop." in (after or ""))
