"""The kinds of colour adjustment, as every back end knows them. Each comes with an amount.

BRIGHTNESS, CONTRAST, SATURATION and SHARPNESS take a factor, where 1 changes nothing; HUE turns of the colour
wheel; POSTERIZE the bits to keep; SOLARIZE the share of white from which values are inverted.
"""

NOTHING, BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE = (
    range(10)
)

# ITU-R BT.601 in 65536ths, as in Pillow, so that the luma of uint8 is exact in float32.
LUMA_WEIGHTS = 19595, 38470, 7471
RED_SHARE, GREEN_SHARE, BLUE_SHARE = (weight / 65536 for weight in LUMA_WEIGHTS)
