"""One module for each language, whose `write` spells out a program."""
