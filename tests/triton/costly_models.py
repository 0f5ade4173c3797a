"""Models whose costs are known. A line that ends in `# top` takes the most time, and `# idle` none of a request's."""

from tests.support.repository import DECOUPLED, ON_CPU, Repository

TOP = """
import difflib, queue, re, zlib
from concurrent.futures import ThreadPoolExecutor
WORDS = " ".join(str(n * n % 977) for n in range(60))
def done(request):
    return respond(renamed(get(request), "Y"))
def spin(turns):
    total = 0
    for n in range(turns): total += n * n  # spin
def background(target, *args):
    threading.Thread(target=target, args=args, daemon=True).start()
def heartbeat():
    while True:
        time.sleep(0.05)  # idle
"""


def model(body, init="pass", more="", execute="def"):
    return f"""{TOP}
class TritonPythonModel(__import__("tensorhop").TensorHopMixin):
    def initialize(self, args):
        {init}
    {execute} execute(self, requests):
        (request,) = requests
{body}
{more}
"""


ANSWER = "        return [done(request)]"
BEATING = "background(heartbeat)"

# Each with whether its top line computes.
MODELS = {
    "pure_python": (True, model(f"""
        total = 0
        for n in range(12_000):
            total += n
            total += (n * n * n * n * n * n * n * n * n * n * n * n * n * n * n * n * n * n * n * n * n * n) % 7  # top
{ANSWER}""")),
    "library": (True, model(f"""
        spin(50_000)
        enough = time.thread_time() + 0.035  # On any CPU, so that there is a finding.
        while time.thread_time() < enough:
            difflib.SequenceMatcher(None, WORDS, WORDS[::-1], autojunk=False).ratio()  # top
{ANSWER}""")),
    "numpy_frees_the_gil": (True, model(f"""
        np.sort(self.values, kind="stable")  # top
        (self.values * 2).sum()
{ANSWER}""", "self.values = np.random.default_rng(0).random(250_000)")),
    "operator_keeps_the_gil": (True, model(f"""
        big = self.base ** 150_000  # top
        small = big % 11
        spin(50_000)
{ANSWER}""", "self.base = 7")),
    "regex_keeps_the_gil": (True, model(f"""
        self.pattern.match("a" * 19 + "b")  # top
        time.sleep(0.008)
{ANSWER}""", 'self.pattern = re.compile("(a+)+$")')),
    "sleeps": (False, model(f"""
        time.sleep(0.008)
        time.sleep(0.032)  # top
{ANSWER}""", BEATING)),
    "lock": (False, model(f"""
        lock = threading.Lock()
        lock.acquire()
        threading.Timer(0.03, lock.release).start()
        with lock:  # top
            spin(50_000)
{ANSWER}""")),
    "pool": (True, model(f"""
        list(self.pool.map(squeeze, [self.data]))
        time.sleep(0.005)
{ANSWER}""", f"self.pool, self.data = ThreadPoolExecutor(4), os.urandom(1_000_000); {BEATING}", """
def squeeze(data):
    return zlib.compress(data, 9)  # top
""")),
    "awaits": (False, model(f"""
        spin(50_000)
        await fetch()
{ANSWER}""", BEATING, """
async def fetch():
    await asyncio.sleep(0.035)  # top
""", "async def")),
    "streams": (False, model("""
        self.jobs.put(request.get_response_sender())
""", f"self.jobs = queue.SimpleQueue(); background(serve, self.jobs); {BEATING}", """
def serve(jobs):
    while True:
        sender = jobs.get()  # idle
        spin(50_000)
        time.sleep(0.03)  # top
        sender.send(respond(tensor("Y", np.ones(1, "f"))), flags=1)
""")),
}  # fmt: skip


def write(path):
    repository = Repository(path)
    for name, (_, code) in MODELS.items():
        repository.source(name, code, config=ON_CPU + DECOUPLED * (name == "streams"))
    return repository
