"""Frames: how each result of a crop, pad or resize is taken from its image. Every back end reads them.

They are int64 of shape (images, 2, FIELDS), for rows and then for columns. Along an axis, LENGTH pixels from
START are stretched to RESIZED; EXTENT of those are kept from OFFSET on, and reversed if FLIPPED. What is
kept may reach beyond the RESIZED pixels, which pads them.
"""

START, LENGTH, RESIZED, OFFSET, EXTENT, FLIPPED, FIELDS = range(7)

# uint8 is resized with fixed-point weights that have this many bits of fraction, as in Pillow.
FRACTION_BITS = 22
