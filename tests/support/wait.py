import time

# Only a failing test waits this long, so it costs nothing to allow for a very busy machine.
TIMEOUT_S = 60


def until(predicate, timeout=TIMEOUT_S, interval=0.05):
    """Returns the first truthy value of `predicate()`, and fails the test when there is none in time."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            code = getattr(predicate, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(predicate)
            raise AssertionError(f"The condition at {where} was still {value!r} after {timeout} s")
        time.sleep(interval)
    return value


def until_equal(read, expected):
    """For a value that may be behind what the test has waited for, as counts and traces are sent apart."""
    deadline = time.monotonic() + TIMEOUT_S
    while (value := read()) != expected:
        assert time.monotonic() < deadline, f"After {TIMEOUT_S} s it was still {value!r}, and not {expected!r}"
        time.sleep(0.05)
