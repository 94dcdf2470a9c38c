"""The data service: a pool of workers on a Ray cluster, and the command that starts its machines."""

from feedline.service.errors import ServiceError

__all__ = ["ServiceError"]
