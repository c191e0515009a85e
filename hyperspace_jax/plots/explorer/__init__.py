"""An embedding to look around in, as one HTML page."""
