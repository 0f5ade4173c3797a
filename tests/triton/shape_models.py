"""A model of each shape that people write. None has the mixin, but for the few that test the mixin itself."""

from tests.support import native
from tests.support.repository import DECOUPLED, ON_CPU, Repository

BATCHING = (
    ON_CPU + "max_batch_size: 4 dynamic_batching { preferred_batch_size: [4] max_queue_delay_microseconds: 60000000 }\n"
)
UNWATCHED = ON_CPU + 'parameters { key: "TENSORHOP_DISABLED" value: { string_value: "1" } }\n'
DTYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING"

DOUBLE = 'return tensor("Y", get(request).as_numpy() * 2)'
SHOW_REQUEST = """
seen = [request.parameters(), request.request_id(), request.correlation_id(), request.flags()]
return tensor("Y", np.frombuffer(json.dumps(seen).encode(), np.uint8).astype("f"))
"""


def write(path):
    repository = Repository(path)
    for part in (_calls, _classes, _batches, _streams, _failures, _tensors, _ensembles):
        part(repository)
    return repository


def _calls(repository):
    model, source = repository.model, repository.source
    model("leaf", DOUBLE, config="instance_group [{ kind: KIND_CPU count: 2 }]")
    model("middle", 'return first(bls("leaf", get(request)).exec())', mixin=True)
    model("unwatched", SHOW_REQUEST, config=UNWATCHED)
    model("shows_request", SHOW_REQUEST)
    model(
        "passes_parameters",
        """
        parts = []
        for callee in ("shows_request", "unwatched", "showing_ensemble", "mixed_ensemble"):
            for options in ({}, {"parameters": {"b": 1, "a": 'é"', "c": True}, "request_id": "mine"}):
                built = bls(callee, get(request), **options)
                parts += [np.frombuffer(built.parameters().encode(), np.uint8), first(built.exec()).as_numpy()]
        return tensor("Y", np.concatenate(parts).astype("f"))
        """,
    )
    source(
        "async_fan_out",
        """
        class TritonPythonModel:
            async def execute(self, requests):
                futures = [bls(name, get(requests[0])).async_exec() for name in ("leaf", "middle", "leaf")]
                assert all(isinstance(future, asyncio.Future) for future in futures)
                return [respond(tensor("Y", sum(first(r).as_numpy() for r in await asyncio.gather(*futures))))]
        """,
    )
    model(
        "from_helper_and_threads",
        """
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(helper.double, [get(request)] * 2))
        return tensor("Y", helper.double(get(request)) + sum(results))
        """,
        top="from concurrent.futures import ThreadPoolExecutor\nimport helper",
    )
    (repository.path / "from_helper_and_threads/1/helper.py").write_text(
        "import triton_python_backend_utils as pb_utils\n"
        "def double(x):\n"
        '    return pb_utils.InferenceRequest("", 0, [x], ["Y"], "leaf").exec().output_tensors()[0].as_numpy()\n'
    )
    model(
        "prebuilt",
        """
        twice = bls("leaf", get(request))
        return tensor("Y", sum(first(built.exec()).as_numpy() for built in (self.built, twice, twice)))
        """,
        init='self.built = bls("leaf", tensor("X", np.ones(3, "f")))',
    )
    versions = ON_CPU + "version_policy { all {} }"
    model("versioned", DOUBLE, config=versions)
    model("versioned", DOUBLE.replace("2", "3"), config=versions, version=2)
    model(
        "calls_versions",
        'parts = [first(bls("versioned", get(request), model_version=v).exec()).as_numpy() for v in (1, 2, -1)]\n'
        'return tensor("Y", np.concatenate(parts))',
    )


def _classes(repository):
    repository.source(
        "own_bases",
        """
        import pickle, tensorhop
        class Base:
            def __init__(self, factor):
                self.factor = factor
            def execute(self, requests):
                return [respond(tensor("Y", get(r).as_numpy() * self.factor + self.offset)) for r in requests]
        class Mixed(tensorhop.TensorHopMixin, Base):
            pass
        class Later:
            def initialize(self, args):
                self.offset = 1
        class TritonPythonModel(Mixed, Later):
            def __init__(self):
                super().__init__(5)
            def execute(self, requests):
                assert pickle.dumps(vars(self)) and sorted(vars(self)) == ["factor", "offset"]
                return super().execute(requests)
        """,
    )
    repository.source(
        "chooses_execute",
        """
        class TritonPythonModel:
            def initialize(self, args):
                self.execute = lambda requests: [respond(renamed(get(r), "Y")) for r in requests]
        """,
    )
    repository.source(
        "auto_completes",
        """
        class TritonPythonModel:
            @staticmethod
            def auto_complete_config(config):
                config.add_input({"name": "X", "data_type": "TYPE_FP32", "dims": [-1]})
                config.add_output({"name": "Y", "data_type": "TYPE_FP32", "dims": [-1]})
                return config
            @staticmethod
            def execute(requests):
                return [respond(renamed(get(r), "Y")) for r in requests]
        """,
        inputs={},
        outputs={},
    )
    repository.model(
        "sequence",
        """
        self.total = get(request).as_numpy() + (0 if request.flags() & 1 else self.total)
        return tensor("Y", self.total)
        """,
        config=ON_CPU + "sequence_batching {}",
    )
    repository.model(
        "seeded",
        'return tensor("Y", np.array([random.random()], "f"))',
        top="import random",
        init="random.seed(1)",
        config=ON_CPU + 'parameters { key: "TENSORHOP_SAMPLE" value: { string_value: "0.5" } }',
    )


def _batches(repository):
    repository.model(
        "batch_each",
        'return tensor("Y", first(bls("leaf", tensor("X", get(request).as_numpy()[0])).exec()).as_numpy()[None])',
        config=BATCHING,
    )
    repository.source(
        "batch_together",
        """
        class TritonPythonModel:
            def execute(self, requests):
                joined = np.concatenate([get(request).as_numpy()[0] for request in requests])
                doubled = first(bls("leaf", tensor("X", joined)).exec()).as_numpy()
                return [respond(tensor("Y", part[None])) for part in np.split(doubled, len(requests))]
        """,
        config=BATCHING,
    )
    repository.source(
        "batch_tasks",
        """
        class TritonPythonModel:
            async def execute(self, requests):
                return list(await asyncio.gather(*map(self.one, requests)))
            async def one(self, request):
                x = get(request).as_numpy()[0]
                await asyncio.sleep(0.01)
                y = first(await bls("leaf", tensor("X", x), request_id=request.request_id()).async_exec())
                return respond(tensor("Y", y.as_numpy()[None]))
        """,
        config=BATCHING,
    )


def _streams(repository):
    repository.source(
        "streams",
        """
        class TritonPythonModel:
            def execute(self, requests):
                for r in requests:
                    args = (r.get_response_sender(), get(r).as_numpy(), r.request_id())
                    threading.Thread(target=self.stream, args=args).start()
            def stream(self, sender, x, request_id):
                time.sleep(0.05)
                y = first(bls("leaf", tensor("X", x), request_id=request_id).exec()).as_numpy()
                for step in range(3):
                    sender.send(respond(tensor("Y", y + step)))
                    # Triton 2.51 can crash a BLS caller that gets responses while it is still making the iterator.
                    time.sleep(0.05 if step else 0.5)
                sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """,
        config=ON_CPU + DECOUPLED,
    )
    repository.source(
        "async_streams",
        """
        class TritonPythonModel:
            async def execute(self, requests):
                await asyncio.sleep(0.05)
                y = first(await bls("leaf", get(requests[0]), request_id=requests[0].request_id()).async_exec())
                requests[0].get_response_sender().send(respond(y), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """,
        config=ON_CPU + DECOUPLED,
    )
    repository.model(
        "reads_stream",
        """
        stream = bls("streams", get(request)).exec(decoupled=True)
        assert type(stream).__name__ == "ResponseIterator"
        return tensor("Y", np.concatenate([first(r).as_numpy() for r in stream if r.output_tensors()]))
        """,
    )
    repository.source(
        "cancellable",
        """
        class TritonPythonModel:
            def execute(self, requests):
                sender, deadline = requests[0].get_response_sender(), time.time() + 20
                sender.send(respond(renamed(get(requests[0]), "Y")))
                while not sender.is_cancelled() and time.time() < deadline:
                    time.sleep(0.01)
                sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """,
        config=ON_CPU + DECOUPLED,
    )
    repository.source(
        "reschedules",
        """
        class TritonPythonModel:
            tries = 0
            def execute(self, requests):
                self.tries += 1
                if self.tries % 2:
                    requests[0].set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
                    return [None]
                return [respond(renamed(get(requests[0]), "Y"))]
        """,
        config=ON_CPU + "sequence_batching { iterative_sequence: true }",
    )


def _failures(repository):
    repository.model("raises", 'raise ValueError("no good")')
    repository.model("raises_in_bls", "return bls(None, get(request)).exec()")
    repository.model("calls_failing", 'return first(bls("raises", get(request)).exec())')
    repository.model("calls_missing", 'return first(bls("no_such_model", get(request)).exec())')
    repository.source(
        "raises_async",
        """
        def fail():
            raise KeyError("no good")
        class TritonPythonModel:
            async def execute(self, requests):
                await asyncio.sleep(0)
                fail()
        """,
    )
    returns = "class TritonPythonModel:\n    def execute(self, requests):\n        return {}"
    repository.source(
        "error_response", returns.format('[pb_utils.InferenceResponse(error=pb_utils.TritonError("no good"))]')
    )
    repository.source("returns_rubbish", returns.format("[1]"))


def _tensors(repository):
    echo = 'return [tensor("O_" + given.name(), given.as_numpy()) for given in request.inputs()]'
    inputs = {name: (name, [-1], "optional: true") for name in DTYPES.split()}
    repository.model("echo", echo, inputs=inputs, outputs={f"O_{name}": name for name in inputs})
    repository.model("scalar", 'return tensor("Y", np.array(get(request).as_numpy().sum()))')
    repository.model(
        "bfloat",
        "return renamed_by_dlpack(get(request))",
        inputs={"X": "BF16"},
        outputs={"Y": "BF16"},
        top='renamed_by_dlpack = lambda given: pb_utils.Tensor.from_dlpack("Y", given.to_dlpack())',
    )


def _ensembles(repository):
    repository.model("step_one", DOUBLE)
    repository.model("step_two", DOUBLE)
    repository.ensemble("showing_ensemble", ["leaf", "shows_request"])
    repository.ensemble("mixed_ensemble", ["leaf", "unwatched"])
    repository.ensemble("two_steps", ["step_one", "step_two"])
    for name in ("native", "native_callee", "native_first", "native_last"):
        native.model(repository, name)
    native.model(repository, "picky", fail="negative")
    repository.model("own_step", DOUBLE)
    repository.ensemble("half_native", ["own_step", "native"])
    repository.model("calls_half_native", 'return first(bls("half_native", get(request)).exec())')
    repository.ensemble("inner", ["step_one", "native"])
    repository.ensemble("outer", ["inner", "step_two"])
    repository.ensemble("all_native", ["native_first", "native_last"])
    repository.ensemble("rejecting", ["picky", "step_two"])
    repository.model("calls_any", 'return first(bls(json.loads(request.parameters())["callee"], get(request)).exec())')
