"""The one path to the key. Begin with pipeline.py."""
