"""A table job with a schema and `instruct` sets FIELD, which lets an engine write the JSON's fixed text itself.

The model then sees other whitespace than a grammar would let it write, so a batch's request is never filled in.
"""

FIELD = "headrace_fill"
