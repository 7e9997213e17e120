"""The query parameters that lists share."""

from typing import Annotated

from fastapi import Query

from headrace.base.ids import ID_PATTERN

Limit = Annotated[int, Query(ge=1, le=100)]
Id = Annotated[str | None, Query(pattern=ID_PATTERN)]
