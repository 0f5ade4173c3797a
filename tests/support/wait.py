import time


def until(predicate, timeout=20, interval=0.05):
    """Returns the first truthy value of `predicate()`, and fails the test when there is none in time."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            code = getattr(predicate, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(predicate)
            raise AssertionError(f"The condition at {where} was still {value!r} after {timeout} s")
        time.sleep(interval)
    return value
