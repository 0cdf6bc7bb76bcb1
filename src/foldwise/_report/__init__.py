"""Result schemas of the commands, and their console and HTML rendering."""
