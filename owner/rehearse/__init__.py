"""What a set of limits would have done to an account's past trading."""

from owner.rehearse.run import offer

__all__ = ["offer"]
