"""The way through for a lone request, in C.

A model's thread has just been woken when its request comes, and with its caches cold every few lines of Python cost
microseconds. So the usual request runs next to none of ours. One that is not sampled is counted and its placements
checked; a recorded one is written to a journal, which the exporter reads later. On anything else the request is
handed over, as it stands, to the recorder, which can also do all of this without the shortcut.

Other folders use `handover.Shortcut`, which alone touches the compiled core. The recorder knows of neither.
"""
