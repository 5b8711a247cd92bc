"""Saved files: .npz archives with a JSON header, written key by key. See docs/files.md."""
