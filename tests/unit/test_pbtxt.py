"""The reader of config.pbtxt, against Protocol Buffers' own."""

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tensorhop.common import pbtxt

NAMES = [
    '"plain"',
    "'single \"quotes\"'",
    r'"caf\303\251"',
    r'"caf\303" "\251"',
    '"split " # a comment\n \'in\' "three"',
    r'"\x41\101\n\t\\\"\'"',
    r'"\u00e9\U0001F600"',
    '"é # not a comment }"',
    '""',
]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "form",
    [
        "ensemble_scheduling { step [ { model_name: NAME model_version: -1 }, {model_version: 2, model_name: 'b'} ] }",
        "ensemble_scheduling: < step < model_name: NAME; input_map { key: 'model_name' value: '}' } > step: {} >",
        "# model_name: 'no'\r\ninput [{ dims: [ -1, 3 ] }] output []\r\nensemble_scheduling{step{model_name:NAME}}",
        "name: NAME",
    ],
)
def test_an_ensembles_steps_are_read_as_triton_reads_them(form, name):
    text = form.replace("NAME", name)
    steps = text_format.Parse(text, ModelConfig()).ensemble_scheduling.step
    read = pbtxt.ensemble_steps(pbtxt.parse(text.encode()))
    assert [(step.model, int(step.version)) for step in read] == [
        (step.model_name, step.model_version) for step in steps
    ]


@pytest.mark.parametrize("text", [b"", b"}}} a", b'a: "open', b"a {" * 5000, b"a: [1, [", b"\xff\xfe\0", b"a: {"])
def test_a_damaged_config_has_no_steps_and_raises_nothing(text):
    assert pbtxt.ensemble_steps(pbtxt.parse(text)) == []
