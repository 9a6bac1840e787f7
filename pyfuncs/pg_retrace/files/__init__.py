"""Files of fixes to Arrow tables, and Arrow tables to files. Nothing here knows of a database.

`packed` undoes compression. `read` picks a reader by extension (`delimited`, `gpx`, `nmea`, `spatial`),
which returns the file's columns as they are. `columns` then finds out which is which, and `numbers` and
`times` parse them.
"""
