"""The local page: a QR wallet by webcam, or a browser wallet."""
