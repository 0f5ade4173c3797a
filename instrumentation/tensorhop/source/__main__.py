"""Answers the collector's questions about a model whose stub runs another version of Python than the collector does."""

import os
import pickle
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from tensorhop.source.flow import DataFlow

    flow = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, *arguments = pickle.load(sys.stdin.buffer)
        if flow is None:
            flow, answer = DataFlow(*arguments), None
        else:
            answer = getattr(flow, method)(*arguments)
        pickle.dump(answer, sys.stdout.buffer, 4)
        sys.stdout.buffer.flush()
