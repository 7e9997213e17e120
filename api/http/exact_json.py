"""A reply that holds users' own JSON."""

from fastapi import Response

from headrace.formats import jsontext


def exact_json(value: object) -> Response:
    # Their text may hold a lone surrogate, which pydantic cannot write.
    return Response(jsontext.dump(value), media_type="application/json")
