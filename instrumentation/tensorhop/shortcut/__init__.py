"""The way through for usual requests, in C.

A model's thread has just been woken when its request comes, and with its caches cold every few lines of Python cost
microseconds. So the usual request runs next to none of ours. A lone one that is not sampled is counted and its
placements checked; a recorded one is written to a journal, which the exporter reads later. On anything else it is
handed over, as it stands, to the recorder, which can also do all of this without the shortcut.

The requests of a batch, a coroutine or a stream need spans, to tell whose each call is. While they are not recorded,
the core makes and ends those itself (unsampled.c), in the recorder's own tables (ownership.c).

Other folders use `handover.Shortcut`, which alone touches the compiled core. The recorder knows of neither.
"""
