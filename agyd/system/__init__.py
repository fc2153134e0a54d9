"""The operating system. The keeper imports from here and loads no third-party package, so this file loads none."""
