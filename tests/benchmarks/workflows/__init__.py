"""A workflow of three steps that do nothing but return a value, which is stored.

`work(url, count)` makes the tables if need be, starts so many workflows, and finishes them. The
statement `EMPTY` removes them all. `FINISHED` counts those that succeeded, and the seconds from the
first start to the last end.
"""
