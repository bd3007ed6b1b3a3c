"""A request's id in SGLang, where an abort takes every id that starts with the given one."""


def id_of(request: str) -> str:
    """Return an id that is the start of no other."""
    return f"{len(request)}:{request}"


def name_of(request_id: str) -> str:
    """Return the name that the harness gave."""
    return request_id.partition(":")[2]
