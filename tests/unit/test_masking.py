"""What stays of an error's text. The libraries are this process's own: Python, NumPy and libc."""

import itertools
import json
import os
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tensorhop.common import faults
from tensorhop.common.model_files import ModelFiles
from tensorhop.masking.masker import Masker
from tensorhop.stub.tracebacks import describe


@pytest.fixture(scope="module")
def masker():
    return Masker(os.getpid())


@pytest.mark.parametrize(
    ("code", "kept"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("[].index(v)", "ValueError: … is not in list"),
        ("np.zeros(5).reshape(2, 3)", "ValueError: cannot reshape array of size … into shape …"),
        ("None + 1", "TypeError: unsupported operand type(s) for +: 'NoneType' and 'int'"),
        ("int('list index out of range')", "ValueError: invalid literal for int() with base …: …"),
        ("raise ValueError('unlucky')", "ValueError: unlucky"),
        ("raise ValueError(f'{v} is banned')", "ValueError: … is banned"),
        ("raise ValueError('too ' + ('old' if v else 'new') + ': ' + v)", "ValueError: too old: …"),
        ("why = f'{v} owes {41.5:.2f} euros'\nraise OSError(why)", "OSError: … owes … euros"),
        ("WHO = 'Ada Lovelace'\nraise ValueError(f'no record of {WHO}')", "ValueError: no record of …"),
        ("KEY = 'hunter2'\nraise ValueError(KEY)", "ValueError: …"),
        ("if v in ('Ada Lovelace',): raise ValueError(v)", "ValueError: …"),
        ("raise ValueError(f'{v}: refused')", "ValueError: …: refused"),
        ("raise ValueError(v + ' [request id: 4111]'.lower())", "ValueError: …"),
        (
            "raise ValueError(json.dumps({'error': 'unsupported voice', 'code': 7, 'voice': v}))",
            'ValueError: {"error": "unsupported voice", "code": 7, "voice": …}',
        ),
        ("raise ValueError(json.dumps({'error': f'no voice for {v}'}, indent=1))", "ValueError: …no voice for …"),
        ("raise ValueError(' '.join(['unsupported voice', v]))", "ValueError: unsupported voice …"),
        ("ALL = {'key': 'open sesame'}\nraise ValueError(json.dumps(ALL))", "ValueError: …"),
        ("raise OSError('no https://u:pw@host/a?sig=abc here')", "OSError: no https://host/a?… here"),
    ],
)
def test_only_fixed_text_is_kept(masker, tmp_path, code, kept):
    file = tmp_path / "model.py"
    file.write_text(code)
    with pytest.raises(Exception) as raised:
        exec(code, {"np": np, "json": json, "v": "Ada Lovelace"})
    masker.learn([(str(file), "")])
    assert masker.mask(describe(raised.value), []) == kept


@pytest.mark.parametrize(
    "message",
    [
        "[request id: 7] unexpected shape for input 'X' for model 'm'. Expected [-1,3], got [2,2]",
        "in ensemble 'e', inference input 'X' data-type is 'INT32', but model 'm' expects 'FP32'",
        "Model m - Error when running inference: Exceeds maximum queue size",
        "The caller cancelled it.",
    ],
)
def test_names_dtypes_and_shapes_stay_in_refusals(masker, message):
    assert masker.mask(message, [], is_refusal=True) == message
    assert masker.mask(message, ["m", "e"], names=["X", "7"]) == message


@pytest.mark.parametrize("is_bare", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        "Request for unknown model: 'alice 4111111111111111' is not found",
        "'alice_smith' object has no attribute 'x'",
        "AliceError: x",
        "alice.smith.ValueError: x",
        "Model alice - Error when running inference: x",
        "[request id: alice] x",
        "[Errno 4111111111111111] x",
        "index: 4111 Got: 4111 Expected: 4111",
        "unexpected shape for input 'alice' for model 'm'. Expected [4111], got [4111]",
        "Got input(s) ['alice'], but missing required input(s) ['alice']",
        "Failed to process the request(s) for model 'alice', message: Alice: x",
        "Non-zero status code returned while running Alice node. Name:'alice' Status Message: x",
        f'x\n  File "{os.__file__}", line 7, in alice\n',
    ],
)
def test_a_value_that_reads_like_a_message_loses_its_names_and_numbers(masker, tmp_path, value, is_bare):
    (file := tmp_path / "model.py").write_text('raise ValueError(f"prompt rejected: {text}")')
    masker.learn([(str(file), "ValueError")])
    head = "" if is_bare else "ValueError: prompt rejected: "
    masked = masker.mask(head + value, ["m"])
    assert masked.startswith(head) and not re.search("(?i)alice|4111", masked)


def test_a_name_that_the_source_spells_stays_in_the_hole_of_its_message(masker, tmp_path):
    (file := tmp_path / "model.py").write_text('call("encodr")\nraise Unheard(f"step failed: {error}")')
    masker.learn([(str(file), "Unheard")])
    message = "Unheard: step failed: Request for unknown model: 'encodr' is not found"
    assert masker.mask(message, []) == message


def test_an_onnx_runtime_error_keeps_its_node_and_loses_its_index(monkeypatch):
    head = (
        "onnx runtime error 2: Non-zero status code returned while running Gather node. Name:'embed' Status Message: "
    )
    message = head + "indices element out of data bounds, idx=4111 must be within the range [-3,2]"
    assert "embed" not in Masker(os.getpid()).mask(message, [])  # where no ONNX Runtime can have written it
    monkeypatch.setattr("tensorhop.masking.masker._libraries_of", lambda pid: ["/absent/libonnxruntime.so"])
    masked = Masker(os.getpid()).mask(message, [])
    assert masked.startswith(head) and "4111" not in masked


def test_no_word_of_ordinary_sentences_is_kept_however_they_are_cut(masker):
    prose = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())
    values = [*re.split(r"(?<=[.;,]) ", prose), *textwrap.wrap(prose, 20), prose]
    assert [text for value in values if re.search(r"\w", text := masker.mask(value, []))] == []


def test_a_fault_is_logged_without_its_message_or_that_of_the_models_error(monkeypatch, capfd):
    monkeypatch.setattr(faults, "_strict", False)
    monkeypatch.setattr(faults, "_logged", set())
    monkeypatch.setattr(faults, "count", 0)
    value = "Ada Lovelace"
    try:
        raise ValueError(value)
    except ValueError:
        try:
            float(value)
        except ValueError:
            faults.report()
    log = capfd.readouterr().err
    assert "float(value)" in log and "ValueError" in log and value not in log


def test_a_cited_line_loses_the_secrets_of_its_urls(tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "model.py").write_text('get("https://u:pw@host/a?sig=abc", x[1:2] @ y)\n')
    assert ModelFiles(str(tmp_path)).code("m/model.py:1") == 'get("https://host/a?…", x[1:2] @ y)'


def test_a_library_with_endless_strings_leaves_room_for_the_others(monkeypatch):
    def templates_in(file):
        if file.name == __file__:
            return (f"compiler pass number{number}" for number in itertools.count())
        return iter(["The size of tensor a (", ") must match the size of tensor b ("])

    monkeypatch.setattr("tensorhop.masking.masker._libraries_of", lambda pid: [__file__, os.__file__])
    monkeypatch.setattr("tensorhop.masking.compiled_code.templates_in", templates_in)
    masked = Masker(os.getpid()).mask("The size of tensor a (4) must match the size of tensor b (3)", [])
    assert masked == "The size of tensor a (…) must match the size of tensor b (…"
