"""A decoder for sequential JPEG (ITU-T T.81) that can decode part of a picture.

Its pixels are those of libjpeg's default settings, to the bit. Blocks outside the wanted box are parsed but
not reconstructed, so a damaged file is found out whatever part of it is wanted.
"""
