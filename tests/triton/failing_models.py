"""Models that put what a client sent into their errors, each in another way, with what must remain of each error."""

from tests.support.repository import DECOUPLED, ON_CPU

TEXT, ANSWER = {"X": "STRING"}, {"Y": "STRING"}
_TOP = """
import datetime, ipaddress, json, traceback

TOO_LONG = "The prompt {!r} has more than {} tokens"

class Unlisted(LookupError):
    def __init__(self, who):
        super().__init__(f"nobody is listed as {who}")

def refuse(why):
    return pb_utils.InferenceResponse(error=pb_utils.TritonError(why))
"""
_MODEL = """
class TritonPythonModel(tensorhop.TensorHopMixin):
    def execute(self, requests):
        return {result}
    def run(self, request):
        text = get(request).as_numpy()[0].decode()
        {body}
"""


def _caught(code, message):
    return f"try: {code}\n        except Exception as e: return refuse({message})"


def _passed_on(callee, then):
    return f"answer = bls({callee!r}, get(request)).exec()\n        {then}"


# Each model's code, and stretches of its error. An ellipsis stands where a value was.
MODELS = {
    "floats": ("float(text + '!')", ["ValueError: could not convert string to float: ", "…"]),
    "looks_up": ("{}[text]", ["KeyError: …"]),
    "formats": ("raise ValueError(f'no account for {text} in this region')", ["ValueError: no account for …"]),
    "bare": ("raise RuntimeError(text)", ["RuntimeError: …"]),
    "constant": ("raise ValueError(TOO_LONG.format(text, 4096))", ["ValueError: The prompt …"]),
    "percent": ("assert not text, 'cannot fetch %s' % text", ["AssertionError: cannot fetch …"]),
    "own_class": ("raise Unlisted(text)", ["Unlisted: nobody is listed as …"]),
    "chinese": ("raise ValueError(f'找不到用户{text}')", ["ValueError: 找不到用户…"]),
    "indexes": ("np.zeros(3)[4111111111111111]", ["IndexError: index … is out of bounds for axis … with size …"]),
    "library": ("datetime.datetime.strptime(text[:30], 'in %Y')", ["ValueError: time data … does not match format …"]),
    "addresses": ("ipaddress.ip_address(text[:30])", ["… does not appear to be an IPv4 or IPv6 address"]),
    "opens": ("open('/absent/' + ascii(text[:30]))", ["FileNotFoundError: [Errno 2] No such file or directory: …"]),
    "attribute": ("getattr(None, text)", ["AttributeError: 'NoneType' object has no attribute ", "…"]),
    "no_tensor": ("get(request, text).as_numpy()", ["AttributeError: 'NoneType' object has no attribute 'as_numpy'"]),
    "responds": ("return refuse(f'we do not serve {text}')", ["we do not serve …"]),
    "stringifies": (_caught("int(text + '!')", "str(e)"), ["invalid literal for int() with base …"]),
    "divides": (_caught("1 / text.count('#')", "f'Cannot embed: {e}: {text}'"), ["Cannot embed: division by zero: …"]),
    "wraps": (_caught("float(text + '!')", "f'Bad amount: {e!r}'"), ["Bad amount: ValueError(", "could not convert"]),
    "prints": (_caught("{}[text]", "traceback.format_exc()"), ["Traceback (most recent call last):", "KeyError: …"]),
    "caller": (_passed_on("formats", "first(answer)"), ["TritonModelException: ", "no account for …"]),
    "rewraps": (
        _passed_on("responds", "return refuse('step two failed: ' + answer.error().message())"),
        ["step two failed: ", "we do not serve …"],
    ),
    "as_json": (
        "return refuse(json.dumps({'error': 'unsupported voice', 'voice': text}))",
        ['{"error": "unsupported voice", "voice": …'],
    ),
    "routes": (
        "first(bls(text[:30], get(request)).exec())",
        ["TritonModelException: ", "Error when running inference"],
    ),
    "renames": (
        "first(bls('bare', pb_utils.Tensor(text[:30], np.ones(1, np.float32))).exec())",
        ["unexpected inference input"],
    ),
    "mistypes": ("first(bls('formatz', get(request)).exec())", ["TritonModelException: ", "'formatz'"]),
    "computes": ("first(bls('format' + chr(115), get(request)).exec())", ["'formats_0_0'", "no account for …"]),
    "misnames": (
        "first(bls('bare', pb_utils.Tensor('X', np.ones((2, 3), np.float32))).exec())",
        ["inference input 'X' data-type is 'FP32', but model 'bare' expects 'BYTES'"],
    ),
}
STREAM = "request.get_response_sender().send(refuse(f'stopped before {text}'), 1)  # the final response"


def write(repository, mixin):
    def add(name, body, result="[self.run(request) for request in requests]", config=ON_CPU):
        code = _TOP + _MODEL.format(body=body, result=result)
        code = "import tensorhop" + code if mixin else code.replace("tensorhop.TensorHopMixin", "")
        repository.source(name, code, TEXT, ANSWER, config)

    for name, (body, _) in MODELS.items():
        add(name, body)
    add("streams", STREAM, "self.run(requests[0])", ON_CPU + DECOUPLED)
    repository.ensemble("ensemble", ["caller"], TEXT, ANSWER)
