"""What stays of an error's text. The libraries are this process's own: Python, NumPy and libc."""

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
        ("raise OSError('no https://u:pw@host/a?sig=abc here')", "OSError: no https://host/a?… here"),
    ],
)
def test_only_fixed_text_is_kept(masker, tmp_path, code, kept):
    file = tmp_path / "model.py"
    file.write_text(code)
    with pytest.raises(Exception) as raised:
        exec(code, {"np": np, "v": "Ada Lovelace"})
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
    assert masker.mask(message, []) == message


def test_an_onnx_runtime_error_keeps_its_node_and_loses_its_index(masker):
    head = (
        "onnx runtime error 2: Non-zero status code returned while running Gather node. Name:'embed' Status Message: "
    )
    masked = masker.mask(head + "indices element out of data bounds, idx=4111 must be within the range [-3,2]", [])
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
