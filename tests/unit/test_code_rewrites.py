"""The exact changes that a finding prints: what is offered, and the near twins that get advice alone."""

import pytest

from tensorhop_app.rules import edits
from tensorhop_app.structs.wire import Splice
from tests.support.marked import Run, model

CUPY = "import cupy as xp"


def changes(tmp_path, body, top="", kind="download", which="keep"):
    """For the body's first origin of that kind: each line before and after, or None."""
    run = Run(tmp_path, model(body, top))
    origins = [stack for stack, found in run.kinds.items() if found == kind]
    splices = getattr(run.flow.rewrite(origins[kind == "read"]), which)
    joined = edits.from_splices([splices and tuple(Splice(*splice) for splice in splices)])
    return None if joined is None else [(edit.before, edit.after) for edit in joined]


@pytest.mark.parametrize(
    ("body", "top", "expected"),
    [
        ("y = torch.clamp(x.cpu(), 0, 6).to(self.device)", "", ["y = torch.clamp(x, 0, 6).to(self.device)"]),
        ("é = (x * 2).to('cpu') + 1; é.cuda()", "", ["é = (x * 2) + 1; é.cuda()"]),
        ("x = x.cpu()  # why\nx.cuda()", "", [""]),
        ("for _ in [1]:\n    x = x.cpu()\nx.cuda()", "", ["pass"]),
        ("h = (x\n    .cpu()\n    .relu())\nh.cuda()", "", [""]),
        (
            "h = x.cpu().numpy()\ntorch.from_numpy(np.clip(h, 0, 6)).cuda()",
            "",
            ["h = x", "torch.clamp(h, 0, 6).cuda()"],
        ),
        (
            "self.up(frames)\nself.up(x.cpu().numpy())",
            "",
            ["return torch.as_tensor(array).to(self.device)", "self.up(x)"],
        ),
        ("pb.Tensor('Y', x.cpu().numpy())", "", ["pb.Tensor.from_dlpack('Y', x.contiguous())"]),
        ("xp.asarray(np.clip(x.get(), 0, 6))", CUPY, ["xp.asarray(np.clip(x, 0, 6))"]),
        ("pb.Tensor('Y', x.get() * 2)", CUPY, ["tensorhop.to_tensor('Y', x * 2)", "import tensorhop"]),
        (
            "isinstance(pb.Tensor('Y', x.get()), list)",
            f"{CUPY}\nimport tensorhop",
            ["isinstance(tensorhop.to_tensor('Y', x), list)"],
        ),
        (
            "pb.InferenceResponse(list(pb.Tensor('Y', x.get())))",
            f"{CUPY}\nimport tensorhop",
            ["pb.InferenceResponse(list(tensorhop.to_tensor('Y', x)))"],
        ),
        ("pb.Tensor('Y', x.get())", f"{CUPY}\nimport tensorhop as th", ["th.to_tensor('Y', x)"]),
        ("pb.Tensor('Y', x.get())", f"{CUPY}\nfrom tensorhop import to_tensor as out", ["out('Y', x)"]),
    ],
)
def test_a_download_is_taken_out(tmp_path, body, top, expected):
    assert [after for _, after in changes(tmp_path, body, top)] == expected


@pytest.mark.parametrize(
    "body",
    [
        "self.up(cv2.blur(x.cpu().numpy()))",
        "h = x.cpu()\nnp.mean(h.numpy())\nh.cuda()",
        "h = x.cpu()\nf'{h}'\nh.cuda()",
        "h = x.cpu()\nif not self.flag:\n    cv2.imwrite('a', h)\nh.cuda()",
        "(x.cpu() + torch.from_numpy(frames)).cuda()",
        "(x.cpu() / 3).cuda()",
        "h = x.cpu(); source = 'https://user:secret@host/weights'\nh.cuda()",
        "torch.sigmoid(x.cpu()).cuda()",
        "self.up(x.cpu().numpy() * 0.5)",
        "self.up(x.cpu().numpy().transpose(1, 0))",
        "self.up(np.clip(x.cpu().numpy()[::-1], 0, 1))",
        "h = x.cpu()\nh += 1\nh.cuda()",
        "h = x.cpu()\nx += 1\nh.cuda()",
        "y = x.cpu().cuda()\ny += 1",
        "pb.Tensor('Y', x.cpu().numpy()).to_dlpack()",
        "x[:, 1:].cpu().cuda()",
        "h = x.cpu()\ntorch.zeros(3, device=h.device)\nh.cuda()",
        "h = x.cpu()\ntorch.zeros_like(h)\nh.cuda()",
        "self.last = x.cpu()\nself.last.cuda()",
        "def down(t):\n    return t.cpu()\ndown(x).cuda()\ndown(x).numpy()",
        "h = x.cpu()\neval('h')\nh.cuda()",
        "h = x \\\n    .cpu()\nh.cuda()",
    ],
)
def test_no_edit_is_offered_unless_every_use_still_works(tmp_path, body):
    assert changes(tmp_path, body) is None


READ = "t = request.inputs()[0]\n"


@pytest.mark.parametrize(
    ("body", "top", "keep", "fetch"),
    [
        (
            "torch.from_numpy(t.as_numpy()).cuda()",
            "",
            ["torch.from_dlpack(t).cuda()"],
            ["torch.from_numpy(torch.from_dlpack(t).cpu().numpy()).cuda()"],
        ),
        (
            "xp.asarray(t.as_numpy())",
            f"{CUPY}\nimport tensorhop",
            ["tensorhop.to_cupy(t)"],
            ["xp.asarray(tensorhop.to_numpy(t))"],
        ),
        ("self.up(cv2.blur(t.as_numpy()))", "", None, ["self.up(cv2.blur(torch.from_dlpack(t).cpu().numpy()))"]),
        ("y = self.up(t.as_numpy()) if t.is_cpu() else torch.from_dlpack(t)", "", [], []),
    ],
)
def test_a_read_is_made_to_take_a_gpu_tensor(tmp_path, body, top, keep, fetch):
    for which, expected in (("keep", keep), ("fetch", fetch)):
        found = changes(tmp_path / which, READ + body, top, "read", which)
        assert (found and [after for _, after in found]) == expected


def test_changes_to_one_line_are_joined_unless_they_collide():
    first, second, wide = (Splice("m.py", 3, "f(a, b)", *part) for part in ((2, 3, "x"), (5, 6, "y"), (2, 6, "z")))
    assert edits.from_splices([(second,), (first,), (first,)]) == (("m.py", 3, "f(a, b)", "f(x, y)"),)
    assert edits.from_splices([(first,), (wide,)]) is edits.from_splices([(first,), None]) is None
