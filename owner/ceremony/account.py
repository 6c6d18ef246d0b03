"""Settles which account is the owner. It can be changed until a first key is approved."""

from collections.abc import Callable

from mandate.errors import MandateError
from mandate.ethereum import Address
from owner.ceremony.pairing import load_pairing, save_pairing, settled_identity
from owner.ceremony.wallets import Wallet
from owner.context import Context
from signer.pairing import Account, Choice, address_of

Check = Callable[[Address], None]
_ANOTHER_MAY_DO = ("unfunded", "wrong-owner", "wrong-account", "no-agent", "no-agent-slot")


class UnusableAccount(MandateError):
    """The account failed its check, and no other was offered."""

    def __init__(self, address: Address, error: MandateError) -> None:
        hint = f"{error.hint}; `mandate pair` or --owner names another"
        super().__init__(error.code, error.message, hint)
        self.address = address


def find_owner(context: Context, wallet: Wallet, check: Check, *, confirms: bool) -> Address:
    """The home's owner, or else an account that passes `check`. The paired one comes first."""
    if identity := settled_identity(context.home):
        check(identity.owner)
        return identity.owner
    pairing = load_pairing(context.home)
    choice = Choice(known=pairing.account() if pairing else None, confirms=confirms)
    return save_pairing(context.home, choose_usable(wallet, check, choice)).address


def choose_usable(wallet: Wallet, check: Check, choice: Choice) -> Account | Address:
    """Asks for another account for as long as the chosen one fails `check`."""
    found = wallet.choose(choice)
    while True:
        try:
            check(address_of(found))
        except MandateError as error:
            if error.code not in _ANOTHER_MAY_DO:
                raise
            if not wallet.offers_another(error):
                raise UnusableAccount(address_of(found), error) from None
            found = wallet.choose(Choice(problem=error))
        else:
            return found
