"""The kinds of colour adjustment, as every back end knows them. Each comes with an amount.

BRIGHTNESS, CONTRAST, SATURATION and SHARPNESS take a factor, where 1 changes nothing; HUE turns of the colour
wheel; POSTERIZE the bits to keep; SOLARIZE the share of white from which values are inverted.
"""

NOTHING, BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE = (
    range(10)
)
