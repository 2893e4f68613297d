"""Files as people save them, turned into typed columns.

    files      finds the format, and calls one of: delimited, workbook, parquet, libsvm
    folders    reads several files as one table
    layout     finds the table in a grid of text: its header, and what is not data
    table      what all formats give: batches of raw cells that know their line
    paged      keeps the cells of a large table on disk
    inference  decides what a column holds, with the help of: codes
    columns    converts cells, with the help of: text, numbers, dates
    faults     collects what is wrong, to report it all at once

Nothing is guessed in silence. What has two readings is either remarked on or refused, with its
place and the flag that settles it.
"""
