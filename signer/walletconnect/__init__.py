"""The dapp side of WalletConnect v2, written from its specification."""
