"""Files as people save them, turned into typed columns.

    files      finds the files and their format, and calls `formats` or `libsvm`
    layout     finds the table in a grid of text: its header, and what is not data
    table      what all formats give: batches of raw cells that know their line, and their faults
    paged      keeps the cells of a large table on disk
    inference  decides what a column holds
    columns    converts it, by the spellings that `cells` knows

Nothing is guessed in silence. What has two readings is either remarked on or refused, with its
place and the flag that settles it.
"""
