"""Pipelines that are slow, fail or hang for reasons other than copies, each beside its fix or a healthy twin."""

from tests.support import native
from tests.support.repository import DECOUPLED, ON_CPU, Repository

PASS_ON = 'return renamed(get(request), "Y")'
MODEL = 'class TritonPythonModel(__import__("tensorhop").TensorHopMixin):'
# Triton 2.51 can crash a BLS caller that gets responses while it is still making the iterator.
READ_GAP_US = 50_000


def instances(count):
    return ON_CPU.replace("{", f"{{ count: {count}")


def batching(delay_us, size=8):
    return ON_CPU + f"max_batch_size: {size} dynamic_batching {{ max_queue_delay_microseconds: {delay_us} }}\n"


# The first number of X says what a request is to do, so that one stub serves several cases.
CALLER = f"""
{MODEL}
    async def execute(self, requests):
        return [await self.run(request) for request in requests]

    async def run(self, request):
        case = get(request).as_numpy()[0]
        if case == 1:  # works while its call runs
            pending = bls("takes_1s", get(request)).async_exec()
            time.sleep(0.6)
            return respond(first(await pending))
        if case == 2:  # reads a stream more slowly than it comes
            for response in bls("quick_stream", get(request)).exec(decoupled=True):
                time.sleep(0.1)
            return respond(renamed(get(request), "Y"))
        if case == 3:
            both = await asyncio.gather(*(bls(m, get(request)).async_exec() for m in ("takes_1s", "takes_15ms")))
            return respond(first(both[0]))
        if case == 4:
            found = first(bls("quick", get(request)).exec())
            return respond(first(bls("also_quick", found).exec()))  # wrong name
        if case == 5:
            found = first(bls("quick", get(request)).exec())
            found = pb_utils.Tensor.from_dlpack("X", found.to_dlpack())
            return respond(first(bls("also_quick", found).exec()))
        if case == 6:
            bls("fails", get(request)).exec()
            return respond(renamed(get(request), "Y"))
        try:
            return {{}}[f"user{{case}}"]  # no such key
        except KeyError as error:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError(f"KeyError: {{error}}"))
"""
STACKED = f"""
{MODEL}
    def execute(self, requests):
        stacked = np.concatenate([get(request).as_numpy() for request in requests])
        rows = first(bls("scorer", tensor("X", stacked)).exec()).as_numpy()
        return [respond(tensor("Y", row[None])) for row in rows]
"""
READS_FIRST = f"""
{MODEL}
    def execute(self, requests):
        arrays = [get(request).as_numpy() * 1 for request in requests]
        scores = [first(bls("scorer", tensor("X", array)).exec()) for array in arrays]
        return [respond(score) for score in scores]
"""
STREAM = f"""
{MODEL}
    def execute(self, requests):
        for request in requests:
            sender, stall_s = request.get_response_sender(), float(get(request).as_numpy()[0])
            for number in range(12):
                time.sleep(0.005 + stall_s * (number == 6))
                sender.send(respond(tensor("Y", np.ones(1, "f"))))
            sender.send(flags=1)
"""


def write(path):
    repository = Repository(path)

    def python(name, body, **options):
        repository.model(name, body, mixin=True, **options)

    python("retrieve", f"time.sleep(float(get(request).as_numpy()[0]))\n{PASS_ON}")
    native.model(repository, "calls_retrieve", call="retrieve", instances=4)
    native.model(repository, "steady", delay=5000)

    native.model(repository, "delayed", batch=8, batch_wait=100_000, delay=5000)
    native.model(repository, "undelayed", batch=8, batch_wait=0, delay=5000)
    native.model(repository, "fills_up", batch=4, batch_wait=100_000, delay=30_000)

    native.model(repository, "scorer", batch=8, delay=15_000)
    in_turn = 'row = get(request)\ntime.sleep(0.005)\nreturn first(bls("scorer", row).exec())'
    python("serial", in_turn, config=batching(500_000))
    python("loops", f"get(request)\ntime.sleep(0.015)\n{PASS_ON}", config=batching(500_000))
    repository.source("reads_first", READS_FIRST, config=batching(500_000))
    repository.source("stacked", STACKED, config=batching(500_000))

    count = 'return tensor("Y", np.array([get(request).as_numpy().size], "f"))'
    python("strings", count, inputs={"X": "STRING"})
    python("numbers", count, inputs={"X": "INT32"})

    repository.source("caller", CALLER)
    for name, delay_us in ("quick", 0), ("also_quick", 0), ("takes_1s", 1_000_000), ("takes_15ms", 15_000):
        native.model(repository, name, delay=delay_us)
    native.model(repository, "quick_stream", stream=5, gap=READ_GAP_US)
    native.model(repository, "fails", fail="response")
    native.model(repository, "silent", output="missing")
    repository.ensemble("lacks_a_tensor", ["silent", "quick"])
    python("raises", "return 1 // int(get(request).as_numpy()[0])")

    native.model(repository, "never_ends", stream=2, gap=READ_GAP_US, final="never")
    python("waits", f'list(bls("never_ends", get(request)).exec(decoupled=True))\n{PASS_ON}')
    native.model(repository, "outlives", stream=2, gap=READ_GAP_US, final="never")
    python("fails_mid_stream", 'next(bls("outlives", get(request)).exec(decoupled=True))\nraise ValueError("no luck")')
    hangs = f"if get(request).as_numpy()[0]: threading.Event().wait()  # for ever\ntime.sleep(0.02)\n{PASS_ON}"
    python("hangs", hangs, config=instances(2))
    native.model(repository, "calls_itself", call="calls_itself")
    native.model(repository, "long_stream", stream=60, gap=1_000_000)
    repository.source("stalls", STREAM, config=ON_CPU + DECOUPLED)
    return repository
