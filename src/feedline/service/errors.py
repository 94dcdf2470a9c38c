"""The error for trouble with the cluster."""


class ServiceError(RuntimeError):
    """The cluster cannot do the work. It is no fault of an element's, so `ignore_errors` does not skip it."""
