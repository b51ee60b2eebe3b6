"""The one SMS proxy. SMPP and CMPP differ in their codec alone."""
