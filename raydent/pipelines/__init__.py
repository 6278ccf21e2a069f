"""The jobs behind the commands. The only package that imports Ray."""
