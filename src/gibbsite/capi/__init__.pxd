# Declarations of the C core, one file for each header.
