"""Workers: launched, prompted, watched and handed off. Nothing here knows one agent from another."""
