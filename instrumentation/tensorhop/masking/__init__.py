"""Takes the values out of an error's text, by keeping only what is fixed in the code that wrote it.

`masker.py` reads that code from processes and files. Everything else is a pure function of plain data.
"""
