"""The service that holds the unsealed key and judges every request, with its journal and audit."""

__all__: list[str] = []
