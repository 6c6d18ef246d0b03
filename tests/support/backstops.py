"""For tests of what the guardian does by itself once a loss has passed the backstop."""

from unittest import mock

from mandate.actions import BACKSTOP_CLOID_PREFIX
from venue.practice import book


def is_backstop(cloid):
    return (cloid or "").startswith(BACKSTOP_CLOID_PREFIX)


def disarmed():
    """While this patch lasts, the guardian's stops rest at the practice venue and never fire."""
    fire = book._fire_if_reached

    def unless_a_backstop(state, account, order):
        if not is_backstop(order.spec.c):
            fire(state, account, order)

    return mock.patch.object(book, "_fire_if_reached", unless_a_backstop)
